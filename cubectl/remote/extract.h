/* Unpacks an archive from a sandbox, which may be hostile. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* Up to `size` bytes of the archive: the count, 0 at its end, or -1. */
typedef ssize_t extract_source(void *context, void *data, size_t size, struct error *err);

/* The archive's first member, a file or a folder, becomes `target`, and the others must lie within
 * it. Nothing outside `target` is written or linked to, and no link within it is followed. Owners,
 * set-id bits and attributes are dropped, and the umask applies. Changes the current folder. */
bool extract_archive(extract_source *source, void *context, const char *target, struct error *err);
