/* Carries bundles between nodes and the shared store. All that can fail waits, and needs an `err`.
 * A sandbox's record must be locked, and a volume claimed. */
#pragma once

#include "scheduler/shared/index.h"

/* Whether what this node saves goes to the store. It does unless the node is the cluster's only
 * one, and shares its disk with the default folder. */
bool transfer_is_needed(const char *node);

/* Sends what the store lacks of the node's copy. Durable once it returns. */
bool transfer_send(const Cube__BundleRef *ref, const char *node, struct error *err);
/* Sends it from `node`, which may be "", unless the store turns out to have all of it. */
bool transfer_secure(const Cube__BundleRef *ref, const char *node, struct error *err);
/* Gives the node a copy, fetching only the files that it lacks. What the store lacks or has damaged
 * is first sent from `home`, which may be ""; failing that, it is ERROR_CORRUPT. */
bool transfer_deliver(const Cube__BundleRef *ref, const char *home, const char *node,
                      struct error *err);
/* Has the node discard what it lists of deliveries that a crash or a lost link has cut short. */
void transfer_abandon_strays(const char *node, const Cube__BundleCopies *list);
