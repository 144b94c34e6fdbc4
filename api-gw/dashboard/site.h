/* The dashboard's files, under /dashboard/. They are compiled in, and need no key: the page itself
 * calls the API with the one that its user gives it. */
#pragma once

#include "common/http/server.h"

bool dashboard_configure(struct error *err);
/* Whether the request is for dashboard_serve rather than the API. */
bool dashboard_takes(const struct http_request *request);
bool dashboard_serve(struct http_exchange *exchange, struct error *err);
