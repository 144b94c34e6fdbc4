/* A limit on work in progress that is fair between teams, or whatever else a key names. Half of the
 * slots are kept for keys that hold none, and keys that wait take turns. */
#pragma once

#include "common/base/table.h"
#include "common/loop/task.h"

/* Set `limit`, and leave the rest zeroed. */
struct slots {
    size_t limit, used;
    struct table holders;
    TAILQ_HEAD(, slot_holder) turns;
};

/* Waits. False on time-out. */
bool slots_take(struct slots *slots, const char *key, int64_t timeout_ms);
void slots_give_back(struct slots *slots, const char *key);
