#include "nodelet/container/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "nodelet/container/spec.h"

enum {
    OPTIONS_SIZE = 256
};

static const struct {
    const char *name;
    unsigned long flag;
} flags[] = {
    {"ro", MS_RDONLY},     {"nosuid", MS_NOSUID}, {"nodev", MS_NODEV},
    {"noexec", MS_NOEXEC}, {"bind", MS_BIND},
};

/* What the OCI specification has a runtime put in /dev. */
static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                      "/dev/random", "/dev/urandom", "/dev/tty"};
static const struct {
    const char *path, *target;
} links[] = {
    {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
    {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
    {"dev/ptmx", "pts/ptmx"},
};

/* A link that the image has in that place could lead to the host's files. Every mount point is at
 * the top of the root or on an earlier mount, so only the last part of its path can be one. */
static bool make_point(const char *path, mode_t type, struct error *err)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return (status.st_mode & S_IFMT) == type ||
               error_set(err, ERROR_INVALID, "the image's /%s is not a folder", path);
    return (type == S_IFDIR ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) == 0 ||
           error_from_errno(err, "make /%s", path);
}

/* Flags are added, since those that the host's mount has cannot be taken away. Returns false with
 * errno set. */
static bool bind_path(const char *source, const char *target, unsigned long restrictions)
{
    struct mount_attr added = {.attr_set = restrictions & ~(unsigned long)MS_BIND};
    _Static_assert(MS_RDONLY == MOUNT_ATTR_RDONLY && MS_NOSUID == MOUNT_ATTR_NOSUID &&
                       MS_NODEV == MOUNT_ATTR_NODEV && MS_NOEXEC == MOUNT_ATTR_NOEXEC,
                   "the two kinds of flag differ");
    return mount(source, target, NULL, MS_BIND | MS_REC, NULL) == 0 &&
           (!added.attr_set || mount_setattr(AT_FDCWD, target, 0, &added, sizeof(added)) == 0);
}

static bool bind_file(const char *source, const char *target, unsigned long restrictions,
                      struct error *err)
{
    return make_point(target, S_IFREG, err) &&
           (bind_path(source, target, restrictions) || error_from_errno(err, "mount %s", target));
}

static unsigned long read_options(const json_t *words, char data[OPTIONS_SIZE])
{
    unsigned long found = 0;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        size_t known = 0, used = strlen(data);
        while (known < ARRAY_SIZE(flags) && !text_equal(flags[known].name, word))
            known++;
        if (known < ARRAY_SIZE(flags))
            found |= flags[known].flag;
        else
            text_format(data + used, OPTIONS_SIZE - used, "%s%s", used ? "," : "", word);
    }
    return found;
}

static bool mount_listed(const json_t *entry, uint32_t memory_mb, struct error *err)
{
    const char *path = json_get_text(entry, "destination"),
               *source = json_get_text(entry, "source");
    char data[OPTIONS_SIZE] = "";
    /* What is in /dev/shm cannot be reclaimed, so it must never be all of the memory. */
    if (text_equal(path, "/dev/shm") && memory_mb)
        text_format(data, sizeof(data), "size=%um", memory_mb / 2);
    unsigned long wanted = read_options(json_object_get(entry, "options"), data);
    if (wanted & MS_BIND)
        return bind_file(source, path + 1, wanted, err);
    if (!make_point(path + 1, S_IFDIR, err))
        return false;
    return mount(source, path + 1, json_get_text(entry, "type"), wanted, data) == 0 ||
           error_from_errno(err, "mount %s", path);
}

static bool fill_dev(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
        if (!bind_file(devices[i], devices[i] + 1, MS_NOSUID | MS_NOEXEC, err))
            return false;
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        if (symlink(links[i].target, links[i].path) < 0)
            return error_from_errno(err, "make /%s", links[i].path);
    return true;
}

static bool mask(const char *path)
{
    return bind_path("/dev/null", path, MS_RDONLY) ||
           (errno == ENOTDIR && mount("masked", path, "tmpfs", MS_RDONLY, "size=0k") == 0);
}

static bool protect(const char *path)
{
    return bind_path(path, path, MS_RDONLY);
}

static bool cover_each(const json_t *paths, bool (*cover)(const char *path), struct error *err)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        if (!cover(path + 1) && errno != ENOENT)
            return error_from_errno(err, "cover %s", path);
    }
    return true;
}

/* Through the container's own /proc. In the host's, every namespace's "net/ipv4" would be in one
 * hash chain, which each start would then have to walk. */
static bool set_sysctls(json_t *sysctls, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (sysctls, key, value) {
        auto_free char *path = xasprintf("proc/sys/%s", key);
        for (char *dot = path; (dot = strchr(dot, '.'));)
            *dot = '/';
        if (!file_write_setting(path, json_string_value(value), err))
            return false;
    }
    return true;
}

bool mounts_enter(const json_t *spec, uint32_t memory_mb, struct error *err)
{
    if (chdir(SPEC_STAGE "/root") < 0)
        return error_from_errno(err, "find the root");
    const json_t *entries = json_object_get(spec, "mounts");
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!mount_listed(json_array_get(entries, i), memory_mb, err))
            return false;
    const json_t *walls = json_object_get(spec, "linux");
    if (!set_sysctls(json_object_get(walls, "sysctl"), err) || !fill_dev(err) ||
        !cover_each(json_object_get(walls, "maskedPaths"), mask, err) ||
        !cover_each(json_object_get(walls, "readonlyPaths"), protect, err))
        return false;
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_from_errno(err, "enter the root");
    return true;
}
