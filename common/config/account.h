/* The unprivileged accounts of the daemons that need no root. The package makes them. On a host
 * without them, fixed numbers that no user has stand in. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* Each account also has a group of its own. */
enum account {
    ACCOUNT_ROOT,
    ACCOUNT_SCHEDULER,
    ACCOUNT_API,
    ACCOUNT_PROXY,
    GROUP_ALL,     /* only a group: every account */
    GROUP_SERVERS, /* only a group: the gateway and the proxy, which serve clients */
    ACCOUNT_SWITCH,
};

enum {
    /* Containers have the ids from here up, within the range that systemd leaves to them. */
    ACCOUNT_CONTAINERS_FIRST = 1 << 28
};

const char *account_name(enum account account);
uid_t account_user(enum account account);
gid_t account_group(enum account account);
/* The account of a daemon, by its program's name. */
enum account account_of_program(const char *program);

/* Whether the folder lets anyone in, and whether all those on the way to it do too. A missing one
 * does. */
bool account_can_enter(const char *folder, struct error *err);
bool account_can_reach(const char *path, struct error *err);

/* Gives up root for good. Those that serve clients may still listen on ports below 1024. Call it
 * before any thread starts. */
bool account_enter(enum account account, struct error *err);
