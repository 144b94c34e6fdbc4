/* Puts credentials into requests. Values come from the scheduler for each request and are never
 * stored on the node, so a secret that is changed or deleted is so at once. */
#pragma once

#include "vswitch/egress/echo.h"
#include "vswitch/policy/policy.h"
#include "vswitch/port/port.h"

/* For a switch with no scheduler: placeholders are filled from these, by name. */
void credentials_hold(Cube__Pair *const *secrets, size_t count);

/* Waits. The value on the heap, or NULL. */
char *credentials_reveal(const struct port *port, const Cube__NetworkText *text, struct error *err);

/* Waits. For a request to `host`: replaces the placeholders that are meant for that host, in header
 * values, Basic credentials and query values, and then sets the headers of its rule. *target is on
 * the heap, and may be replaced. `used` gets the secrets of both, even on failure. */
bool credentials_apply(const struct port *port, const struct policy *policy, const char *host,
                       struct http_headers *headers, char **target, struct echo_secrets *used,
                       struct error *err);
