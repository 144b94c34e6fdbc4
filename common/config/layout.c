#include "common/config/layout.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"

enum {
    DEPTH_MAX = 16
};

enum kind {
    IF_PRESENT, /* made by the code that uses it */
    EMPTY_FILE,
    FOLDER,
};

/* A folder comes before what it holds. All that is in an account's folder is that account's. */
static const struct place {
    const char *name;
    enum kind kind;
    enum account owner, group;
    mode_t mode;
} places[] = {
    {"scheduler", FOLDER, ACCOUNT_SCHEDULER, ACCOUNT_SCHEDULER, 0700},
    {"api", FOLDER, ACCOUNT_API, ACCOUNT_API, 0700},
    {"proxy", FOLDER, ACCOUNT_PROXY, ACCOUNT_PROXY, 0700},
    {"vswitch", FOLDER, ACCOUNT_ROOT, ACCOUNT_ROOT, 0711},
    {"vswitch/ports", FOLDER, ACCOUNT_SWITCH, ACCOUNT_SWITCH, 0700},
    {"vswitch/audit-v1", FOLDER, ACCOUNT_SWITCH, ACCOUNT_SWITCH, 0700},
    {"admin.key", EMPTY_FILE, ACCOUNT_SCHEDULER, ACCOUNT_SCHEDULER, 0600},
    {"metrics.token", IF_PRESENT, ACCOUNT_ROOT, GROUP_ALL, 0640},

    {"tls", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_ROOT, 0755},
    {"tls/ca.key", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_ROOT, 0600},
    {"tls/server.pem", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_ROOT, 0644},
    {"tls/server.key", IF_PRESENT, ACCOUNT_ROOT, GROUP_SERVERS, 0640},

    {"cluster", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_ROOT, 0755},
    {"cluster/gateway", IF_PRESENT, ACCOUNT_API, ACCOUNT_API, 0700},
    {"cluster/proxy", IF_PRESENT, ACCOUNT_PROXY, ACCOUNT_PROXY, 0700},
    {"cluster/node", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_ROOT, 0700},

    {"run", FOLDER, ACCOUNT_ROOT, ACCOUNT_ROOT, 0711},
    {"run/cube-scheduler.lock", EMPTY_FILE, ACCOUNT_SCHEDULER, ACCOUNT_SCHEDULER, 0600},
    {"run/cube-api.lock", EMPTY_FILE, ACCOUNT_API, ACCOUNT_API, 0600},
    {"run/cube-proxy.lock", EMPTY_FILE, ACCOUNT_PROXY, ACCOUNT_PROXY, 0600},
    {"run/scheduler", FOLDER, ACCOUNT_SCHEDULER, GROUP_ALL, 0710},
    {"run/scheduler/rpc.sock", IF_PRESENT, ACCOUNT_SCHEDULER, GROUP_ALL, 0660},
    {"run/nodelet.sock", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_SCHEDULER, 0660},
    {"run/tunnel.sock", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_PROXY, 0660},
    {"run/volumes.sock", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_API, 0660},
    {"run/secrets.sock", IF_PRESENT, ACCOUNT_ROOT, ACCOUNT_SWITCH, 0660},
    {"run/vswitch", FOLDER, ACCOUNT_SWITCH, ACCOUNT_SWITCH, 0700},
};

static bool has_access(const struct place *place, const struct stat *status)
{
    return status->st_uid == account_user(place->owner) &&
           status->st_gid == account_group(place->group) &&
           (status->st_mode & ALLPERMS) == place->mode;
}

/* In an account's folder a link may be the account's work, so root follows none. */
static int open_place(const struct place *place, const char *path)
{
    bool made_by_account = place->kind == IF_PRESENT && place->owner != ACCOUNT_ROOT;
    return open(path, O_PATH | O_CLOEXEC | (made_by_account ? O_NOFOLLOW : 0));
}

/* A file with a second name, which could be outside the folder, is left alone. */
static bool hand_over_tree(int folder, uid_t user, gid_t group, int depth)
{
    int listing = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_closedir DIR *entries = listing < 0 ? NULL : fdopendir(listing);
    if (!entries) {
        close_fd(&listing);
        return false;
    }
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        auto_close int fd = openat(folder, entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0)
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        if (is_folder && depth < DEPTH_MAX && !hand_over_tree(fd, user, group, depth + 1))
            return false;
        if (status.st_uid != user && (is_folder || status.st_nlink == 1) &&
            fchownat(fd, "", user, group, AT_EMPTY_PATH) < 0)
            return false;
    }
    return true;
}

static bool set_access(const struct place *place, const char *path, struct error *err)
{
    auto_close int fd = open_place(place, path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || error_from_errno(err, "open %s", path);
    if (S_ISLNK(status.st_mode))
        return true;
    uid_t user = account_user(place->owner);
    gid_t group = account_group(place->group);
    auto_free char *same_file = xasprintf("/proc/self/fd/%d", fd);
    if ((S_ISDIR(status.st_mode) && user != 0 && !hand_over_tree(fd, user, group, 0)) ||
        (!has_access(place, &status) &&
         (chown(same_file, user, group) < 0 || chmod(same_file, place->mode) < 0)))
        return error_from_errno(err, "give %s to %s", path, account_name(place->owner));
    return true;
}

static bool make(const struct place *place, const char *path, struct error *err)
{
    if (place->kind == FOLDER)
        return folder_make(path, 0700, err);
    return place->kind == IF_PRESENT || mknod(path, S_IFREG | 0600, 0) == 0 || errno == EEXIST ||
           error_from_errno(err, "make %s", path);
}

/* An account cannot write in run/, where the others look for its socket. */
static bool link_socket(const char *service, struct error *err)
{
    auto_free char *path = paths_in_home("run/%s.sock", service);
    auto_free char *target = xasprintf("%s/rpc.sock", service);
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        return true;
    unlink(path);
    return symlink(target, path) == 0 || error_from_errno(err, "make %s", path);
}

bool layout_prepare(enum account account, struct error *err)
{
    struct stat home;
    if (!folder_make(paths_home(), 0711, err))
        return false;
    if (stat(paths_home(), &home) < 0 ||
        (!(home.st_mode & S_IXOTH) && chmod(paths_home(), (home.st_mode & ALLPERMS) | 0111) < 0))
        return error_from_errno(err, "let the daemons' accounts into %s", paths_home());
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        const struct place *place = &places[i];
        auto_free char *path = paths_in_home("%s", place->name);
        if ((place->owner == ACCOUNT_ROOT || place->owner == account) &&
            (!make(place, path, err) || !set_access(place, path, err)))
            return false;
    }
    return (account != ACCOUNT_SCHEDULER || link_socket("scheduler", err)) &&
           (account != ACCOUNT_SWITCH || link_socket("vswitch", err));
}

bool layout_apply(const char *path, struct error *err)
{
    const char *name = text_after(path, paths_home());
    for (size_t i = 0; name && *name == '/' && i < ARRAY_SIZE(places); i++) {
        const struct place *place = &places[i];
        if (text_equal(name + 1, place->name) &&
            (geteuid() == 0 || geteuid() == account_user(place->owner)))
            return set_access(place, path, err);
    }
    return true;
}

bool layout_check(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        const struct place *place = &places[i];
        auto_free char *path = paths_in_home("%s", place->name);
        struct stat status;
        if (stat(path, &status) == 0 && !has_access(place, &status))
            return error_set(err, ERROR_FORBIDDEN, "%s should belong to %s:%s, with mode %o", path,
                             account_name(place->owner), account_name(place->group), place->mode);
    }
    return true;
}
