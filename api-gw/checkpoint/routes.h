/* Snapshots, forks, rollback, history and diff. */
#pragma once

#include "api-gw/frame/route.h"

void checkpoint_routes_add(void);

/* Deletes a snapshot and replies. The SDKs ask for that on the route that deletes templates. */
bool checkpoint_delete_named(struct api_request *request, const char *name, struct error *err);
