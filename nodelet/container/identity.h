/* Who a container's users are on the host. Each container has 65,536 ids that no other container
 * and no account has; none of them is the host's root. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"
#include "common/base/rootless.h"
#include "common/config/account.h"

enum {
    IDENTITY_COUNT = 65536,
    IDENTITY_FIRST = ACCOUNT_CONTAINERS_FIRST,
    IDENTITY_SLOTS = 24000,
};

/* Without root there is only the one range, that of the namespace which we are in. */
static inline uid_t identity_root(int slot)
{
    return rootless() ? 0 : IDENTITY_FIRST + (uid_t)slot * IDENTITY_COUNT;
}

/* As fork, into a new user namespace whose root is `root` on the host, and into `namespaces`. The
 * child has its ids only once this has returned in the parent. For helpers only, which end if it
 * fails. */
pid_t identity_fork(uid_t root, int namespaces, struct error *err);
/* A process's user namespace, or -1. */
int identity_open_namespace(pid_t process, struct error *err);
/* Such a namespace with no process in it, or -1. */
int identity_make_namespace(uid_t root, struct error *err);

/* Gives that range to the new user namespace of a child. */
bool identity_give(pid_t child, uid_t root, struct error *err);

/* A copy of the mount at `path`, attached nowhere, on which stored owners appear as the same
 * numbers inside `namespace`; or -1. `attributes` are MOUNT_ATTR flags to add. */
int identity_map_tree(const char *path, int namespace, uint64_t attributes, struct error *err);

/* From now on this process makes files as `root`, and keeps its capabilities. */
bool identity_own_files_as(uid_t root, struct error *err);
