/* The gateway's side of the audit log: every call with a key that may change something, and every
 * refusal of a key. Entries go to the scheduler in batches, so a create still takes one commit. */
#pragma once

#include "api-gw/frame/route.h"

/* Notes the answer to a request, once, if it is of that kind. `reply` and `failure` may be NULL. If
 * it was a change that needs an admin's key, this waits until the entry is stored. */
void audit_answer(struct api_request *request, int status, const json_t *reply,
                  const char *failure);

/* Waits until what has been noted is stored, or the scheduler has failed to take it. */
void audit_flush(void);
