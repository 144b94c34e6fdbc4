#include "common/layer/walk.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

struct walk {
    walk_visitor *visit;
    void *context;
};

struct names {
    char **items;
    size_t count;
};

static void free_names(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool read_names(DIR *dir, const char *path, struct names *names, struct error *err)
{
    for (const struct dirent *entry; errno = 0, (entry = readdir(dir));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        if (names->count == WALK_FOLDER_MAX)
            return error_set(err, ERROR_TOO_LARGE, "'%s' has more than %d entries", path,
                             WALK_FOLDER_MAX);
        array_append(names->items, names->count, xstrdup(entry->d_name));
    }
    if (errno != 0 && errno != ENOENT)
        return error_from_errno(err, "list '%s'", path);
    if (names->count > 1)
        qsort(names->items, names->count, sizeof(char *), compare_names);
    return true;
}

static bool walk_folder(const struct walk *walk, int parent, const char *name, const char *path,
                        unsigned depth, struct error *err)
{
    if (depth > WALK_DEPTH_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the tree is more than %d folders deep",
                         WALK_DEPTH_MAX);
    auto_close int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) && depth > 1)
        return true;
    auto_closedir DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        return error_from_errno(err, "open '%s'", path);
    int folder = take_fd(&fd);
    auto_cleanup(free_names) struct names names = {0};
    if (!read_names(dir, path, &names, err))
        return false;

    for (size_t i = 0; i < names.count; i++) {
        auto_free char *inner = xasprintf("%s%s%s", path, *path ? "/" : "", names.items[i]);
        struct walk_entry entry = {folder, names.items[i], inner, .depth = depth};
        if (fstatat(folder, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return error_from_errno(err, "examine '%s'", inner);
        }
        entry.descend = S_ISDIR(entry.status.st_mode);
        if (!walk->visit(&entry, walk->context, err) ||
            (entry.descend && !walk_folder(walk, folder, entry.name, inner, depth + 1, err)))
            return false;
    }
    return true;
}

bool walk_tree(int root, walk_visitor *visit, void *context, struct error *err)
{
    return walk_folder(&(struct walk){visit, context}, root, ".", "", 1, err);
}
