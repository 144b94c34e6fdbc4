/* One signed request to a webhook. */
#pragma once

#include "common/base/error.h"

struct post {
    const char *url, *secret, *webhook_id, *delivery_id, *body;
};

/* Waits, for ten seconds at most. It succeeds on a 2xx reply; a redirect is a failure. `status`
 * stays as it is if there was no reply. */
bool post_send(const struct post *post, uint32_t *status, struct error *err);
