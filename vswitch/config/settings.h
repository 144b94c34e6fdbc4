/* The [network] section. */
#pragma once

#include "common/config/config.h"

struct network_settings {
    struct config_list allow, deny; /* ranges */
    struct config_list dns;         /* ADDRESS or ADDRESS:PORT; empty for the host's */
    const char *upstream;           /* a URL, or "" */
    bool upstream_by_name;
    const char *trust; /* a PEM file of authorities beside the system's, or "" */
    bool relay;        /* never use the kernel's forwarding */
    int64_t connections, bandwidth;
    int64_t audit_days;
};

bool settings_load(struct error *err);
const struct network_settings *settings(void);
