/* What a node had at its last heartbeat: the room that is really left, and the templates and
 * checkpoints that it can start without a download. Zeroed is a node that has not said. */
#pragma once

#include <stdbool.h>

#include "common/base/table.h"
#include "proto/node.pb-c.h"

struct stock {
    /* The share of the host's memory, or of its disk, that is in use: whichever is greater. */
    double pressure;
    /* It had no memory or disk left. That makes it the last choice and no more, since it may have
     * room again by now, and it checks for itself. */
    bool exhausted;
    /* The teams whose creates it has failed since. It is the last choice for those alone, since a
     * guest can make its own start fail. */
    struct table refused;
    uint64_t *keys;
    size_t key_count;
};

void stock_update(struct stock *stock, const Cube__NodeReport *report);
void stock_clear(struct stock *stock);

void stock_note_refusal(struct stock *stock, const char *team);
/* Whether the node is the last choice for the team, which may be NULL. */
bool stock_is_doubtful(const struct stock *stock, const char *team);

/* Stands for a template's or a checkpoint's id. A collision only makes a placement slower. */
uint64_t stock_key(const char *id);
bool stock_holds(const struct stock *stock, uint64_t key);
