/* Users and groups, from /etc/passwd and /etc/group. The agent is static and runs in any image, so
 * it cannot use the C library's look-ups. Safe on any thread. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/base/error.h"

enum {
    ACCOUNT_NAME_SIZE = 64,
    ACCOUNT_GROUPS_MAX = 64,
};

struct account {
    char name[ACCOUNT_NAME_SIZE];
    char home[PATH_MAX];
    uid_t uid;
    gid_t gid;
    gid_t groups[ACCOUNT_GROUPS_MAX];
    size_t group_count;
};

/* The text of the two files, read once for many look-ups. */
struct accounts {
    char *users, *groups;
};

/* A file that is missing counts as empty. */
void accounts_load(struct accounts *accounts);
void accounts_release(struct accounts *accounts);

#define auto_accounts auto_cleanup(accounts_release)

/* `user` is a name or a number, with an optional ":group". As in an OCI image, root and numbers
 * need no entry. Anyone else unknown is ERROR_UNAUTHENTICATED. */
bool accounts_find(const struct accounts *accounts, const char *user, struct account *account,
                   struct error *err);
/* Both give the number if it has no name. */
void accounts_user_name(const struct accounts *accounts, uid_t uid, char name[ACCOUNT_NAME_SIZE]);
void accounts_group_name(const struct accounts *accounts, gid_t gid, char name[ACCOUNT_NAME_SIZE]);

/* Loads and finds. */
bool account_find(const char *user, struct account *account, struct error *err);
