#include "nodelet/container/identity.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"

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

static bool act_as(uid_t id)
{
    return setresgid(id, id, id) == 0 && setresuid(id, id, id) == 0;
}

/* The kernel counts inotify instances, queued signals and the like against a namespace's maker. If
 * that were root, one sandbox could use up the host's and every other sandbox's. */
pid_t identity_fork(uid_t root, int namespaces, struct error *err)
{
    pid_t child = -1;
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0 && act_as(root))
        child =
            (pid_t)syscall(SYS_clone, CLONE_NEWUSER | namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0)
        return 0;
    if (child < 0 || !act_as(0) || prctl(PR_SET_SECUREBITS, 0) < 0) {
        error_format_errno(err, "make a user namespace");
        return -1;
    }
    return identity_give(child, root, err) ? child : -1;
}

int identity_open_namespace(pid_t process, struct error *err)
{
    auto_free char *path = xasprintf("/proc/%d/ns/user", process);
    int namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (namespace < 0)
        error_format_errno(err, "open %s", path);
    return namespace;
}

int identity_make_namespace(uid_t root, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_format_errno(err, "make a pipe");
        return -1;
    }
    pid_t holder = identity_fork(root, 0, err);
    int namespace = holder > 0 ? identity_open_namespace(holder, err) : -1;
    close(ends[1]);
    if (holder == 0)
        _exit(read(ends[0], &(char){0}, 1) < 0);
    close(ends[0]);
    if (holder > 0)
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
