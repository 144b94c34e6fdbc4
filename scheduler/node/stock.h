/* What a node had at its last heartbeat: the room that is really left, and the templates and
 * checkpoints that it can start without a download. Zeroed is a node that has not said. */
#pragma once

#include <stdbool.h>

#include "proto/node.pb-c.h"

struct stock {
    /* The share of the host's memory, or of its disk, that is in use: whichever is greater. */
    double pressure;
    /* It had no memory or disk left, or has turned a sandbox down since. That makes it the last
     * choice and no more, since it may have room again by now, and it checks for itself. */
    bool doubtful;
    uint64_t *keys;
    size_t key_count;
};

void stock_update(struct stock *stock, const Cube__NodeReport *report);
void stock_clear(struct stock *stock);

/* Stands for a template's or a checkpoint's id. A collision only makes a placement slower. */
uint64_t stock_key(const char *id);
bool stock_holds(const struct stock *stock, uint64_t key);
