#include "nodelet/container/identity.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"

/* The kernel counts inotify instances, queued signals and the like against a namespace's maker. If
 * that were root, one sandbox could use up the host's and every other sandbox's. */
static _Noreturn void hold_namespace(uid_t root, int parent)
{
    int result = 0;
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || setresgid(root, root, root) < 0 ||
        setresuid(root, root, root) < 0 || unshare(CLONE_NEWUSER) < 0)
        result = errno;
    char end;
    _exit(write(parent, &result, sizeof result) < 0 || read(parent, &end, 1) < 0);
}

static bool write_map(pid_t pid, const char *file, uid_t root, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d/%s", pid, file);
    /* A line cannot span two of our own namespace's, and without root the first has one id. */
    auto_free char *map = rootless() ? xasprintf("0 0 1\n1 1 %d\n", IDENTITY_COUNT - 1)
                                     : xasprintf("0 %u %d\n", root, IDENTITY_COUNT);
    return file_write_setting(path, map, err);
}

bool identity_give(pid_t child, uid_t root, struct error *err)
{
    return write_map(child, "uid_map", root, err) && write_map(child, "gid_map", root, err);
}

static int open_namespace(pid_t holder, int socket, uid_t root, struct error *err)
{
    int result = EPIPE;
    if (read(socket, &result, sizeof result) < 0 || result != 0) {
        errno = result;
        error_format_errno(err, "make a user namespace");
        return -1;
    }
    if (!identity_give(holder, root, err))
        return -1;
    auto_free char *path = xasprintf("/proc/%d/ns/user", holder);
    int namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (namespace < 0)
        error_format_errno(err, "open %s", path);
    return namespace;
}

int identity_make_namespace(uid_t root, struct error *err)
{
    int pair[2];
    pid_t holder = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();
    if (holder < 0) {
        error_format_errno(err, "start a process");
        return -1;
    }
    close(pair[holder == 0 ? 0 : 1]);
    if (holder == 0)
        hold_namespace(root, pair[1]);
    int namespace = open_namespace(holder, pair[0], root, err);
    close(pair[0]);
    waitpid(holder, NULL, 0);
    return namespace;
}

int identity_map_tree(const char *path, int namespace, uint64_t attributes, struct error *err)
{
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    /* Without root the numbers are the same already, and no mount may be parted from those in it.
     */
    unsigned depth = rootless() ? AT_RECURSIVE : 0;
    if (!rootless()) {
        change.attr_set |= MOUNT_ATTR_IDMAP;
        change.userns_fd = (uint64_t) namespace;
    }
    auto_close int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | depth);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | depth, &change, sizeof change) < 0) {
        error_format_errno(err, "make an id-mapped mount of %s", path);
        return -1;
    }
    return take_fd(&tree);
}

bool identity_own_files_as(uid_t root, struct error *err)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return error_from_errno(err, "keep capabilities");
    setfsgid(root);
    setfsuid(root);
    /* These two report failure only by what they return the next time. */
    if ((uid_t)setfsuid(root) != root || (gid_t)setfsgid(root) != root)
        return error_set(err, ERROR_INTERNAL, "cannot act as user %u", root);
    if (prctl(PR_SET_SECUREBITS, 0) < 0)
        return error_from_errno(err, "reset the security bits");
    return true;
}
