/* Who a request is from, and whether it may go on. */
#pragma once

#include "api-gw/frame/route.h"

struct identity {
    char team[64], key_id[32], key_name[129];
    enum api_access access;
};

/* Checks the request's key, its role, and its team's rate and count of requests. The scheduler sees
 * only the key's digest, and its answer is trusted for two seconds. `caller` is filled once the key
 * is known, even if the request is then refused. After true, auth_leave must follow. Waits. */
bool auth_admit(struct http_exchange *exchange, enum api_access needed, struct identity *caller,
                struct error *err);
void auth_leave(const struct identity *caller);
/* Sets how many requests one team may have in progress. */
void auth_limit_teams(size_t requests);

/* Forgets those answers, so that a change made through this gateway holds at once. */
void auth_forget(void);
