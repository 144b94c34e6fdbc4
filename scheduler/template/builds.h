/* A build's life: requested, handed to a node, followed to its end, and recorded. Its tags move in
 * the transaction that records its success, so a name never stands for half a build. */
#pragma once

#include "common/rpc/server.h"

/* Reads [templates]. */
bool builds_configure(struct error *err);
/* Also takes up the builds that were running when the scheduler last stopped. */
bool builds_start(struct rpc_server *server, struct error *err);

/* Checks tags and returns them as a JSON array on the heap, for SQL's json_each. Unless
 * `template_id` is NULL, that template must have room for them. */
char *builds_tag_list(const char *template_id, char *const *tags, size_t count, struct error *err);
