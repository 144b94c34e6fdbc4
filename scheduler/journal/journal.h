/* Logs that are only added to: each team has one of each kind, limited in age and in size, so no
 * team's entries push another's out.
 *
 * The table is journal (id, log, team, kind, subject, position, entry). Ids rise in the order of
 * the commits. `kind` and `subject` are the writer's, to search by. */
#pragma once

#include "common/rpc/server.h"
#include "proto/control.pb-c.h"
#include "scheduler/store/store.h"

/* The numbers are stored, and the SQL has them as they are so that it can use its indexes. */
enum journal_log {
    JOURNAL_EVENTS = 0,
    JOURNAL_CHANGES = 1,
    JOURNAL_REFUSALS = 2,
    JOURNAL_ATTEMPTS = 3,
    JOURNAL_LOG_COUNT,
};

/* Reads [history]. */
bool journal_configure(struct error *err);
bool journal_start(struct rpc_server *server, struct error *err);
/* `[history] usage_days`, for the meter. */
int64_t journal_usage_days(void);

/* A statement that adds an entry. It borrows its arguments, and must be given to the store before
 * the next wait. `subject` may be NULL. */
struct store_statement journal_append(enum journal_log log, const char *team, unsigned kind,
                                      const char *subject, const void *message);
/* The id that the latest of those was given. */
int64_t journal_last_id(void);
/* Where a page that ended with this id goes on, on the heap. Its `time` is the id. */
Cube__PageMark *journal_mark(int64_t id);
