/* Tenants. A team is never deleted, only disabled, so its name never passes to another. */
#pragma once

#include "common/rpc/server.h"
#include "proto/control.pb-c.h"

/* Made at the first start. Its admins manage the cluster. */
#define TEAM_DEFAULT "default"

bool teams_start(struct rpc_server *server, struct error *err);

/* The team, to read until the next wait; or NULL with ERROR_NOT_FOUND. */
const Cube__Team *team_find(const char *name, struct error *err);
/* ERROR_FORBIDDEN if the team may not use this backend. "" passes. */
bool team_check_backend(const Cube__Team *team, const char *backend, struct error *err);
