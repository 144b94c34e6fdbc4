/* Which secrets a sandbox's node may be told. */
#pragma once

#include "common/cluster/peer.h"
#include "proto/secret.pb-c.h"

/* Whether the policy refers to every secret that `text` does. */
bool grant_covers(const Cube__NetworkPolicy *policy, const char *text);
/* A node of another machine, and this machine's switch, get only what the policy of one of their
 * own sandboxes refers to. */
bool grant_check(const struct peer *caller, const Cube__SecretRevealRequest *request,
                 struct error *err);
