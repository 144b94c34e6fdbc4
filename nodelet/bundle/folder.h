/* Where the bundles of each kind are on this node, and how one comes and goes. All that can fail
 * waits. */
#pragma once

#include "common/bundle/manifest.h"

/* On the heap, whether it exists or not. NULL if the reference, which may be NULL, is malformed. */
char *bundle_folder(const Cube__BundleRef *ref, struct error *err);
/* Whether its files never change, and so may be shared. */
bool bundle_is_sealed(const Cube__BundleRef *ref);

/* These are the calls of the same names in proto/bundle.proto. Messages are on the heap. */
Cube__Bundle *bundle_pack(const Cube__BundleRef *ref, struct error *err);
bool bundle_find(const Cube__BundleRef *ref, bool *present, struct error *err);
Cube__BundleCopies *bundle_list(void);
bool bundle_drop(const Cube__BundleRef *ref, struct error *err);
/* `draft` is a synced folder under HOME/node, which is moved into place. */
bool bundle_install(const Cube__BundleRef *ref, const char *draft, struct error *err);
