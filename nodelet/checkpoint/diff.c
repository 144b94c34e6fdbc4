#include "nodelet/checkpoint/diff.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/table.h"
#include "common/base/text.h"

enum {
    PATH_BYTES_MAX = 32 << 20
};

enum side {
    BEFORE,
    AFTER,
    SIDE_COUNT
};

struct path {
    char *name;
    const Cube__AgentChange *listed[SIDE_COUNT];
    uint32_t mode[SIDE_COUNT];
    bool resolved;
};

struct comparison {
    const struct diff_side *sides[SIDE_COUNT];
    struct table by_name;
    struct path **paths;
    size_t count;
};

static void collect(struct comparison *comparison, enum side side)
{
    const Cube__AgentChanges *changes = comparison->sides[side]->changes;
    for (size_t i = 0; i < changes->n_changes; i++) {
        const Cube__AgentChange *change = changes->changes[i];
        if (change->path.len == 0)
            continue;
        auto_free char *name = xstrndup((const char *)change->path.data, change->path.len);
        struct path *path = table_get(&comparison->by_name, name);
        if (!path) {
            path = comparison->paths[comparison->count++] = xnew(struct path);
            path->name = take_pointer(&name);
            table_put(&comparison->by_name, path->name, path);
        }
        path->listed[side] = change;
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct path *const *)a)->name, (*(struct path *const *)b)->name);
}

static void free_path(void *path)
{
    free(((struct path *)path)->name);
    free(path);
}

static const struct path *parent_of(const struct comparison *comparison, const struct path *path)
{
    const char *slash = strrchr(path->name, '/');
    auto_free char *name = xstrndup(path->name, slash ? (size_t)(slash - path->name) : 0);
    const struct path *parent = table_get(&comparison->by_name, name);
    return parent && parent->resolved ? parent : NULL;
}

/* Nothing under a new folder needs asking about, which is most of what an install writes. */
static bool resolve(const struct comparison *comparison, struct path *path, struct error *err)
{
    const struct path *parent = parent_of(comparison, path);
    for (int i = 0; i < SIDE_COUNT; i++) {
        const struct diff_side *side = comparison->sides[i];
        if (path->listed[i])
            path->mode[i] = path->listed[i]->mode;
        else if ((!parent || S_ISDIR(parent->mode[i])) &&
                 !side->look_up(path->name, &path->mode[i], side->context, err))
            return false;
    }
    path->resolved = true;
    return true;
}

static bool modified(const struct path *path)
{
    const Cube__AgentChange *before = path->listed[BEFORE], *after = path->listed[AFTER];
    if (path->mode[BEFORE] != path->mode[AFTER])
        return true;
    if (S_ISDIR(path->mode[AFTER]))
        return (before && before->opaque) != (after && after->opaque);
    return !before || !after || before->size != after->size ||
           before->modified_ns != after->modified_ns || before->changed_ns != after->changed_ns;
}

static bool classify(const struct path *path, Cube__NodeFileChange__Kind *kind)
{
    bool was = path->mode[BEFORE] != 0, is = path->mode[AFTER] != 0;
    *kind = !was  ? CUBE__NODE_FILE_CHANGE__KIND__ADDED
            : !is ? CUBE__NODE_FILE_CHANGE__KIND__REMOVED
                  : CUBE__NODE_FILE_CHANGE__KIND__MODIFIED;
    return was != is || (is && modified(path));
}

static Cube__NodeDiff *describe(const struct comparison *comparison, struct error *err)
{
    auto_free Cube__NodeFileChange *changes = xcalloc(comparison->count + 1, sizeof *changes);
    auto_free Cube__NodeFileChange **list =
        xcalloc(comparison->count + 1, sizeof(Cube__NodeFileChange *));
    Cube__NodeDiff diff = CUBE__NODE_DIFF__INIT;
    diff.changes = list;
    size_t bytes = 0;
    for (size_t i = 0; i < comparison->count && bytes <= PATH_BYTES_MAX; i++) {
        const struct path *path = comparison->paths[i];
        Cube__NodeFileChange *change = &changes[diff.n_changes];
        cube__node_file_change__init(change);
        if (!classify(path, &change->kind))
            continue;
        change->path = text_to_utf8(path->name, strlen(path->name));
        list[diff.n_changes++] = change;
        bytes += strlen(change->path);
    }
    Cube__NodeDiff *result = bytes <= PATH_BYTES_MAX ? message_copy(&diff) : NULL;
    if (!result)
        error_format(err, ERROR_TOO_LARGE, "the changed paths are over %d MiB",
                     PATH_BYTES_MAX >> 20);
    for (size_t i = 0; i < diff.n_changes; i++)
        free(changes[i].path);
    return result;
}

Cube__NodeDiff *diff_compute(const struct diff_side *before, const struct diff_side *after,
                             struct error *err)
{
    auto_free struct path **paths =
        xcalloc(before->changes->n_changes + after->changes->n_changes + 1, sizeof(struct path *));
    struct comparison comparison = {.sides = {before, after}, .paths = paths};
    collect(&comparison, BEFORE);
    collect(&comparison, AFTER);
    /* A folder sorts before what it holds. */
    qsort(paths, comparison.count, sizeof(struct path *), compare_names);

    bool resolved = true;
    for (size_t i = 0; resolved && i < comparison.count; i++)
        resolved = resolve(&comparison, paths[i], err);
    Cube__NodeDiff *diff = resolved ? describe(&comparison, err) : NULL;
    table_clear(&comparison.by_name, free_path);
    return diff;
}
