/* What clients are told about a file. All of it blocks. */
#pragma once

#include "guest/agent/system/account.h"
#include "proto/envd_filesystem.pb-c.h"

/* A file's metadata is its extended attributes under this prefix. */
#define ENTRY_METADATA_PREFIX "user.e2b."

enum {
    ENTRY_METADATA_MAX = 4096, /* bytes of all names and values, prefixes included */
    ENTRY_LIST_MAX = 100000,
};

/* The caller frees these (auto_message). NULL on failure. */
Envd__Entry *entry_describe(const char *path, const struct accounts *accounts, struct error *err);
/* What the folder holds, to that depth, in the order of names. Follows a link only at `path`. */
Envd__EntryList *entry_list(const char *path, unsigned depth, struct error *err);

/* Whether the file is on a file system that another program or machine serves. */
bool entry_is_remote(int fd);
