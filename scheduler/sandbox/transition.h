/* Stores a change of a record together with what follows from it, in one transaction: its lifecycle
 * event, and the usage of a run that it ends. Only record.c uses it. */
#pragma once

#include "scheduler/sandbox/record.h"

/* `after` is the record's next value, which gets its `running_since` here, or NULL for a removal.
 * `write` stores or removes it, and `also` may be NULL. Waits. */
bool transition_commit(struct record *record, Cube__Sandbox *after,
                       const struct store_statement *write, const struct store_statement *also,
                       struct error *err);
