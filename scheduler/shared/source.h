/* Templates and snapshots: each is made on one node, and copied to any other that needs it. All
 * that can fail waits. */
#pragma once

#include "common/rpc/client.h"
#include "scheduler/shared/transfer.h"

/* These two do nothing unless transfer_is_needed. The first is for failing before any work. */
bool source_check_store(const char *node, struct error *err);
bool source_publish(Cube__BundleRef__Kind kind, const char *id, const char *node,
                    struct error *err);

/* The node that made it, on the heap; NULL if the cluster keeps no such template or snapshot. */
char *source_home(const Cube__BundleRef *ref);
/* Those that are kept and are not known to be in the store. */
Cube__BundleCopies *source_list_unsent(struct error *err);

/* Makes sure that the node has it. Does nothing for a built-in template, or an unknown id. */
bool source_provide(Cube__BundleRef__Kind kind, const char *id, const char *node,
                    struct error *err);
/* A slow call to the service Node, which is made again if it fails for lack of that. */
bool source_call(Cube__BundleRef__Kind kind, const char *id, const char *node, const char *method,
                 const void *request, void *reply, struct error *err);
