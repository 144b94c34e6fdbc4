/* Visits a tree in the order of its names, each folder before what it holds. Every step is relative
 * to an open folder and follows no link, so a tree that changes meanwhile cannot lead it outside.
 * What vanishes meanwhile is passed over. It blocks. */
#pragma once

#include <sys/stat.h>

#include "common/base/error.h"

enum {
    WALK_DEPTH_MAX = 256,
    WALK_FOLDER_MAX = 1 << 20, /* entries in one folder */
};

struct walk_entry {
    int folder; /* in which `name` is */
    const char *name;
    const char *path; /* relative to the root */
    unsigned depth;   /* 1 for what the root holds */
    struct stat status;
    bool descend; /* true for a folder, unless the visitor clears it */
};

typedef bool walk_visitor(struct walk_entry *entry, void *context, struct error *err);

bool walk_tree(int root, walk_visitor *visit, void *context, struct error *err);
