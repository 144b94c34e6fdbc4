/* Parses a ustar, pax or GNU archive that arrives in pieces of any size. It does no I/O. */
#pragma once

#include "common/base/error.h"
#include "common/layer/tar_format.h"

enum {
    TAR_EXTENSION_MAX = 1 << 20, /* a long name, or the pax records of one member */
    TAR_XATTRS_MAX = 64,
};

struct tar_xattr {
    const char *name, *value;
    size_t size;
};

struct tar_member {
    const char *path, *target;
    char type; /* an enum tar_type, or whatever else the archive says */
    uint64_t mode, uid, gid, size, mtime;
    struct tar_xattr xattrs[TAR_XATTRS_MAX];
    size_t xattr_count;
};

/* Each member gives `begin`, its content in pieces, and `end`. */
struct tar_handler {
    bool (*begin)(const struct tar_member *member, void *context, struct error *err);
    bool (*content)(const void *data, size_t size, void *context, struct error *err);
    bool (*end)(const struct tar_member *member, void *context, struct error *err);
};

struct tar_reader *tar_reader_new(const struct tar_handler *handler, void *context);
void tar_reader_free(struct tar_reader *reader);

/* A damaged archive is ERROR_INVALID. After a failure the reader can only be freed. */
bool tar_reader_feed(struct tar_reader *reader, const void *data, size_t size, struct error *err);
/* Fails if the archive stopped within a member. */
bool tar_reader_finish(const struct tar_reader *reader, struct error *err);
