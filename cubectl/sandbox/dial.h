/* A connection to the server of a URL, made as libcurl makes those to the API: by any name, and
 * through the HTTP proxy that the environment names. */
#pragma once

#include "common/http/transport.h"

/* Waits. In TLS for an https URL, trusting the file `authority` too unless that is "". Or NULL. */
struct transport *dial_url(const char *url, const char *authority, struct error *err);
