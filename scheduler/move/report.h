/* What a drain did with each thing that it found. */
#pragma once

#include "common/base/table.h"
#include "proto/drain.pb-c.h"
#include "scheduler/move/move.h"

struct report {
    Cube__DrainReport *message;
    struct table by_id;
    bool incomplete;
};

/* It takes the place of an earlier entry for the id. `reason` is NULL if all went well. */
Cube__DrainItem *report_add(struct report *report, const char *kind, const char *id,
                            const char *outcome, const char *node, const char *reason);
/* For a sandbox that is left as it was. */
void report_stayed(struct report *report, const struct record *record, const char *reason);
/* Finishes the move of a sandbox, and reports that. `reason` is why it is not leaving, or NULL. */
void report_finish(struct report *report, struct record *record, const char *first,
                   const char *reason);
/* Leaves a paused sandbox to the store alone, and reports that. */
bool report_evict(struct report *report, struct record *record, struct error *err);

/* Whether anything can leave the report's node now. Only what is stored needs no answer from it. */
bool report_check_node(const struct report *report, bool must_answer, struct error *err);
