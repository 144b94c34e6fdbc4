/* E2B's egress options, to and from a NetworkPolicy. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "proto/network.pb-c.h"

/* A heap message, or NULL with ERROR_INVALID and the entry at fault. `network` may be NULL. */
Cube__NetworkPolicy *network_policy_parse(json_t *network, bool internet, struct error *err);
/* Adds the policy's options to an object, without any credential. `policy` may be NULL. */
void network_policy_show(const Cube__NetworkPolicy *policy, json_t *network);
