/* The [network] section, which binds both sandboxes and webhooks. */
#pragma once

#include "common/config/config.h"
#include "common/net/boundary.h"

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

bool network_settings_load(struct error *err);
const struct network_settings *network_settings(void);
/* Adds the ranges that the operator has opened and closed. */
void network_settings_apply(struct boundary *boundary);

/* "ADDRESS" of either family, or "IPV4:PORT". */
bool network_parse_name_server(const char *text, struct sockaddr_storage *server);
