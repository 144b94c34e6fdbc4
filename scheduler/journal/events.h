/* Sandboxes' lifecycle events. Each is stored in the transaction of the change that it tells of. */
#pragma once

#include "proto/event.pb-c.h"
#include "scheduler/journal/journal.h"

bool events_start(struct rpc_server *server, struct error *err);

/* An event that happens now, which borrows from the sandbox. */
Cube__Event event_of(const Cube__Sandbox *sandbox, Cube__EventType type);
/* As journal_append. */
struct store_statement event_append(const Cube__Event *event);
/* Call it once that statement is committed. */
void event_announce(const Cube__Event *event);
/* Has `listener`, which must not wait, told of each. There is one. */
void events_on_announce(void (*listener)(const char *team));

/* The event in a row whose first columns are `id, entry`, on the heap; NULL as store_message. */
Cube__Event *event_of_row(struct store_rows *rows);
/* A sandbox's latest event, on the heap; or NULL. */
Cube__Event *event_find_last(const char *team, const char *sandbox_id);
