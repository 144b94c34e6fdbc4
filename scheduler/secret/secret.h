/* The teams' secrets, and the Secrets service. */
#pragma once

#include "common/rpc/server.h"
#include "proto/secret.pb-c.h"

enum {
    SECRETS_PER_TEAM = 1000
};

bool secrets_start(struct rpc_server *server, struct error *err);

/* By name or id. On the heap, or NULL with ERROR_NOT_FOUND. Does not wait. */
Cube__Secret *secret_find(const char *team, const char *name, struct error *err);
