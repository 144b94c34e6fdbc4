/* What the scheduler and the nodes must agree on about a bundle. Neither trusts the other's. */
#pragma once

#include "common/bundle/ref.h"
#include "common/tls/digest.h"

enum {
    BUNDLE_FORMAT = 1,
    BUNDLE_FILES_MAX = 4096,
    BUNDLE_DEPTH_MAX = 4,
    /* 1 TiB of data, whose manifest still fits a message. */
    BUNDLE_CHUNKS_MAX = 1 << 18,
    CHUNK_SPAN = 4 << 20,
    /* A chunk that does not compress, with its framing. */
    CHUNK_OBJECT_MAX = CHUNK_SPAN + (64 << 10),
};

/* Whether a path stays inside the folder. */
bool bundle_check_path(const char *path, struct error *err);
void bundle_file_digest(const Cube__BundleFile *file, char digest[DIGEST_TEXT_SIZE]);
/* ERROR_CORRUPT unless it is well formed, and its digest is that of its size and chunks. */
bool bundle_check_file(const Cube__BundleFile *file, struct error *err);
/* The same for each file, and for the version. */
bool bundle_check(const Cube__Bundle *bundle, struct error *err);
