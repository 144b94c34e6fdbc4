/* Makes a client's network policy fit to be stored and sent to a node. */
#pragma once

#include "common/base/error.h"
#include "proto/sandbox.pb-c.h"

/* A heap copy, or NULL, in which credentials are encrypted and every secret that is referred to
 * exists. `policy` may be NULL. It is granted each secret whose placeholder is in a value of `env`.
 * Does not wait. */
Cube__NetworkPolicy *network_prepare(const char *team, const Cube__NetworkPolicy *policy,
                                     Cube__Pair *const *env, size_t env_count, struct error *err);
/* The same in place, for a new sandbox's spec that is on the heap. */
bool network_prepare_spec(Cube__SandboxSpec *spec, struct error *err);
