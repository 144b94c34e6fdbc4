/* The names of bundles, and lists of them. */
#pragma once

#include "proto/bundle.pb-c.h"

#define BUNDLE_KIND(name) CUBE__BUNDLE_REF__KIND__##name

/* It borrows the id. */
Cube__BundleRef bundle_ref(Cube__BundleRef__Kind kind, const char *id);
/* "template", "snapshot", "sandbox" or "volume"; NULL if it is none of them. */
const char *bundle_kind_name(Cube__BundleRef__Kind kind);

/* A list of bundles, on the heap. */
Cube__BundleCopies *bundle_copies_new(void);
void bundle_copies_add(Cube__BundleCopies *list, Cube__BundleRef__Kind kind, const char *id);
