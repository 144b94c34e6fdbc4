#pragma once

#include "api-gw/frame/route.h"

/* Teams and their quotas. */
void team_routes_add(void);
/* API keys. */
void key_routes_add(void);
/* Usage and the audit log. */
void ledger_routes_add(void);

/* Any team but the caller's own is not found, unless the caller is an operator. */
bool team_check_visible(const struct api_request *request, const char *team, struct error *err);
