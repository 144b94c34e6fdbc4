/* A backup's file: a tar archive in zstd, whose first member is manifest.json. That has the
 * format's version and the SHA-256 digest of each other member. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

#define BUNDLE_DATABASE "scheduler/cubicle.db"

/* The folders of a home whose files a backup holds, but not their folders; then NULL. */
extern const char *const bundle_folders[];
/* Files of the home itself; then NULL. */
extern const char *const bundle_files[];

struct bundle_member {
    char *name; /* its path in a home */
    int fd;
};

/* Writes the members, which must not change meanwhile, to `fd`. Returns the manifest, or NULL. */
json_t *bundle_write(int fd, const struct bundle_member *members, size_t count, struct error *err);

/* Unpacks into an empty folder, and returns the manifest once every member is whole and synced; or
 * NULL. A member that no backup would hold is refused. */
json_t *bundle_read(const char *path, const char *folder, struct error *err);
