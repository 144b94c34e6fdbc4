/* A file being written. It grows under a temporary name beside its destination and takes that place
 * only when it is whole, so a failed write leaves the old file as it was. All of it blocks. */
#pragma once

#include <sys/types.h>

#include "common/base/json.h"
#include "guest/agent/system/account.h"

struct staging {
    int fd;
    char *destination; /* with links resolved */
    char *temporary;   /* NULL if the destination is written in place, as in /proc and /dev */
    bool keep_inode;
    bool sparse; /* see sparse.h: the caller ends its request with sparse_write_out */
    off_t sent, unsent;
};

#define STAGING_INIT ((struct staging){.fd = -1})

/* Makes missing folders. The file will belong to `owner`, and keeps the mode of one it replaces. */
bool staging_begin(struct staging *staging, const char *path, const struct account *owner,
                   struct error *err);
bool staging_write(struct staging *staging, const void *data, size_t size, struct error *err);
/* Adds the whole content of another file. */
bool staging_append(struct staging *staging, const char *source, struct error *err);
/* `metadata`, an object of strings or NULL, replaces any that the old file had. */
bool staging_commit(struct staging *staging, json_t *metadata, struct error *err);
/* Removes whatever was not committed. Safe to repeat. */
void staging_end(struct staging *staging);

/* What a name in a folder is: listings hide temporary files, and watches report them as writes. */
enum staging_role {
    STAGING_NONE,
    STAGING_NEW,
    STAGING_REPLACEMENT
};

enum staging_role staging_role(const char *name);
/* A new temporary path in the folder, on the heap. */
char *staging_name(const char *folder, enum staging_role role);
