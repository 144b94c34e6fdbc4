/* The section [mcp]. */
#pragma once

#include "common/config/config.h"

struct mcp_settings {
    /* Where the gateway reaches sandboxes, as a client does. */
    const char *proxy_url, *proxy_ca;
    struct config_list origins;
    int64_t max_calls, max_team_calls;
};

extern struct mcp_settings mcp_settings;

bool mcp_configure(struct error *err);
