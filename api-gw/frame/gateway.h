/* The gateway's settings and listeners. */
#pragma once

#include "common/http/server.h"

/* Reads [api]. */
bool gateway_configure(struct error *err);
/* Serves the routes that have been added. */
bool gateway_start(http_handler *serve, struct error *err);

/* Sandboxes' ports are reached at PORT-ID.DOMAIN. */
const char *gateway_domain(void);
