/* Tenants. A team is never deleted, only disabled, so its name never passes to another. */
#pragma once

#include "common/rpc/server.h"
#include "proto/control.pb-c.h"
#include "scheduler/node/placement.h"

/* Made at the first start. Its admins manage the cluster. */
#define TEAM_DEFAULT "default"

bool teams_start(struct rpc_server *server, struct error *err);

/* The team, to read until the next wait; or NULL with ERROR_NOT_FOUND. */
const Cube__Team *team_find(const char *name, struct error *err);
/* ERROR_FORBIDDEN if it is disabled. For its keys, and whatever stands in for one. */
bool team_check_enabled(const char *name, struct error *err);
/* Adds the team's limits on isolation to a request, which borrows them until the next wait.
 * ERROR_FORBIDDEN if it asks for a backend that the team may not use. */
bool team_constrain(const Cube__Team *team, struct placement_request *request, struct error *err);
