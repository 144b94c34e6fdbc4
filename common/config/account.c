#include "common/config/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

/* Just below the ids of containers. */
#define FIRST_STAND_IN 0x0fffff00U

static const struct {
    const char *name, *program;
    bool serves_clients;
} accounts[] = {
    [ACCOUNT_ROOT] = {"root"},
    [ACCOUNT_SCHEDULER] = {"cubicle-scheduler", "cube-scheduler"},
    [ACCOUNT_API] = {"cubicle-api", "cube-api", true},
    [ACCOUNT_PROXY] = {"cubicle-proxy", "cube-proxy", true},
    [ACCOUNT_SWITCH] = {"cubicle-vswitch", "cube-vswitch"},
    [GROUP_ALL] = {"cubicle-control"},
    [GROUP_SERVERS] = {"cubicle-tls"},
};

const char *account_name(enum account account)
{
    return accounts[account].name;
}

uid_t account_user(enum account account)
{
    if (account == ACCOUNT_ROOT)
        return 0;
    const struct passwd *user = getpwnam(accounts[account].name);
    return user ? user->pw_uid : FIRST_STAND_IN + account;
}

gid_t account_group(enum account account)
{
    if (account == ACCOUNT_ROOT)
        return 0;
    const struct group *group = getgrnam(accounts[account].name);
    return group ? group->gr_gid : FIRST_STAND_IN + account;
}

enum account account_of_program(const char *program)
{
    for (size_t i = 0; i < ARRAY_SIZE(accounts); i++)
        if (accounts[i].program && text_equal(accounts[i].program, program))
            return (enum account)i;
    return ACCOUNT_ROOT;
}

bool account_can_enter(const char *folder, struct error *err)
{
    struct stat status;
    return stat(folder, &status) < 0 || (status.st_mode & S_IXOTH) ||
           error_set(err, ERROR_FORBIDDEN, "other users cannot enter %s", folder);
}

static bool is_open_all_the_way(const char *path, struct error *err)
{
    auto_free char *folder = xstrdup(path);
    for (char *end; *folder && (end = strrchr(folder, '/')); *end = '\0')
        if (!account_can_enter(folder, err))
            return false;
    return true;
}

bool account_can_reach(const char *path, struct error *err)
{
    auto_free char *real = realpath(path, NULL);
    return is_open_all_the_way(path, err) && (!real || is_open_all_the_way(real, err));
}

/* Of those that we have: a container may have been started without it. */
static bool keep_only(uint32_t capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct had[_LINUX_CAPABILITY_U32S_3] = {0};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, had) < 0)
        return false;
    kept[0].permitted = kept[0].effective = had[0].permitted & capabilities;
    return syscall(SYS_capset, &header, kept) == 0;
}

bool account_enter(enum account account, struct error *err)
{
    bool serves = accounts[account].serves_clients;
    uid_t user = account_user(account);
    gid_t group = account_group(account);
    gid_t groups[] = {account_group(GROUP_ALL), account_group(GROUP_SERVERS)};
    if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(serves ? 2 : 1, groups) < 0 ||
        setresgid(group, group, group) < 0 || setresuid(user, user, user) < 0 ||
        !keep_only(serves ? CAP_TO_MASK(CAP_NET_BIND_SERVICE) : 0) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_from_errno(err, "become the user %s", accounts[account].name);
    return true;
}
