/* How a browser reaches a sandbox's port: a URL with {port} and {id} in it, such as
 * https://{port}-{id}.example.com or http://10.0.0.1:8471/sandbox/{id}/{port}. Results are on the
 * heap. */
#pragma once

#include "common/base/error.h"

/* For a config_key. The empty text passes. */
bool port_url_check(const char *url, struct error *err);

/* For a cluster that sets none. A page that came in the clear to a .localhost cluster uses the
 * proxy's plain listener, since no browser trusts that cluster's own authority. */
char *port_url_default(const char *domain, const char *proxy_listen, bool secure);

/* The source in a Content-Security-Policy that admits all such URLs. */
char *port_url_source(const char *url);
