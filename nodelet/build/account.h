/* The users and groups of a tree, from its /etc/passwd and /etc/group. These block. */
#pragma once

#include <limits.h>

#include "nodelet/layer/filetree.h"

/* Whom E2B's SDKs expect to run as. */
#define ACCOUNT_DEFAULT "user"

struct account {
    uint32_t uid, gid;
    char home[PATH_MAX];
};

/* `owner` is "USER[:GROUP]", each a name or a number. */
bool account_find(const struct filetree *tree, const char *owner, struct account *account,
                  struct error *err);

/* Adds ACCOUNT_DEFAULT with a home and the right to sudo, unless it is there. */
bool account_add_default(struct filetree *tree, struct error *err);
