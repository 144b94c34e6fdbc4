#include "nodelet/build/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/build/settings.h"

enum {
    CACHE_FORMAT = 1,
    UPLOAD_GRACE_MS = 60 * 60 * 1000,
};

/* An entry is a folder, with the files "entry" and "data". It comes and goes by a rename through
 * "drafts", so a reader sees all of it or none. */
#define STORE "node/cache"
#define DRAFTS "node/cache/drafts"

static struct {
    bool running, wanted;
    uint64_t excess;
} collection;

struct digest *cache_key_new(const char *team, const char *kind)
{
    struct digest *key = digest_new();
    digest_add_text(key, team);
    digest_add_text(key, kind);
    return key;
}

static Cube__BuildCacheEntry *load(const char *key)
{
    auto_free char *path = paths_in_home(STORE "/%s/entry", key);
    auto_message Cube__BuildCacheEntry *entry =
        message_load(path, &cube__build_cache_entry__descriptor, NULL);
    return entry && entry->version == CACHE_FORMAT ? take_pointer(&entry) : NULL;
}

Cube__BuildCacheEntry *cache_take(const char *key, const char *path)
{
    auto_free char *folder = paths_in_home(STORE "/%s", key);
    auto_free char *data = xasprintf("%s/data", folder);
    struct stat before, after;
    if (stat(folder, &before) < 0)
        return NULL;
    auto_message Cube__BuildCacheEntry *entry = load(key);
    bool linking = entry && path && (*entry->layer || entry->upload);
    if (!entry || (linking && link(data, path) < 0))
        return NULL;
    /* A worker may have put another entry in its place between the two reads. */
    if (stat(folder, &after) < 0 || after.st_ino != before.st_ino) {
        if (linking)
            unlink(path);
        return NULL;
    }
    utimensat(AT_FDCWD, folder, NULL, 0);
    return take_pointer(&entry);
}

static char *new_draft(void)
{
    char name[21];
    random_id(name, sizeof name);
    return paths_in_home(DRAFTS "/%s", name);
}

struct addition {
    const char *key, *path;
    const Cube__BuildCacheEntry *entry;
};

static bool fill_and_swap(const struct addition *addition, const char *draft, struct error *err)
{
    auto_free char *folder = paths_in_home(STORE "/%s", addition->key);
    auto_free char *data = xasprintf("%s/data", draft);
    auto_free char *entry = xasprintf("%s/entry", draft);
    if (!folder_make(draft, 0700, err))
        return false;
    if (addition->path && link(addition->path, data) < 0)
        return error_from_errno(err, "add to the build cache");
    return message_save(entry, addition->entry, err) &&
           (rename(draft, folder) == 0 ||
            renameat2(AT_FDCWD, draft, AT_FDCWD, folder, RENAME_EXCHANGE) == 0 ||
            error_from_errno(err, "add to the build cache"));
}

static bool add(void *addition, struct error *err)
{
    auto_free char *draft = new_draft();
    bool added = fill_and_swap(addition, draft, err);
    tree_remove(draft, NULL);
    return added;
}

bool cache_put(const char *key, Cube__BuildCacheEntry *entry, const char *path, struct error *err)
{
    entry->version = CACHE_FORMAT;
    return task_offload(add, &(struct addition){key, path, entry}, err);
}

bool cache_open(struct error *err)
{
    auto_free char *drafts = paths_in_home(DRAFTS);
    return tree_remove(drafts, err) && folder_make(drafts, 0700, err);
}

struct unused {
    char key[DIGEST_TEXT_SIZE];
    int64_t used_ns;
    uint64_t size;
};

static int compare_age(const void *a, const void *b)
{
    int64_t first = ((const struct unused *)a)->used_ns,
            second = ((const struct unused *)b)->used_ns;
    return (first > second) - (first < second);
}

static bool find_unused(int store, const char *key, struct unused *found)
{
    char path[DIGEST_TEXT_SIZE + 8];
    struct stat folder, data = {0};
    if (strlen(key) != DIGEST_TEXT_SIZE - 1 || fstatat(store, key, &folder, 0) < 0)
        return false;
    text_format(path, sizeof path, "%s/data", key);
    fstatat(store, path, &data, 0);
    text_copy(found->key, sizeof found->key, key);
    found->used_ns = (int64_t)folder.st_mtim.tv_sec * 1000000000 + folder.st_mtim.tv_nsec;
    found->size = (uint64_t)data.st_blocks * 512 + 8 * KIB;
    return data.st_nlink <= 1;
}

static bool evict(const struct unused *unused)
{
    auto_message Cube__BuildCacheEntry *entry = load(unused->key);
    if (entry && entry->upload && clock_wall_ms() - unused->used_ns / 1000000 < UPLOAD_GRACE_MS)
        return false;
    auto_free char *folder = paths_in_home(STORE "/%s", unused->key);
    auto_free char *draft = new_draft();
    return rename(folder, draft) == 0 && tree_remove(draft, NULL);
}

static bool sweep(void *excess, struct error *err)
{
    auto_free char *path = paths_in_home(STORE);
    auto_closedir DIR *store = opendir(path);
    if (!store)
        return error_from_errno(err, "open %s", path);
    auto_free struct unused *list = NULL;
    size_t count = 0;
    uint64_t total = 0, budget = (uint64_t)build_settings.cache_size;
    struct unused found;
    for (const struct dirent *item; (item = readdir(store));) {
        if (find_unused(dirfd(store), item->d_name, &found)) {
            array_append(list, count, found);
            total += found.size;
        }
    }
    if (list)
        qsort(list, count, sizeof *list, compare_age);
    for (size_t i = 0; i < count && total > budget; i++)
        if (evict(&list[i]))
            total -= list[i].size;
    *(uint64_t *)excess = total - MIN(total, budget);
    return true;
}

static void collect(void *unused)
{
    (void)unused;
    while (collection.wanted) {
        collection.wanted = false;
        struct error err;
        uint64_t excess = 0;
        if (!task_offload(sweep, &excess, &err))
            log_warn("collect the build cache: %s", err.message);
        collection.excess = excess;
    }
    collection.running = false;
}

void cache_collect(void)
{
    if (!collection.running)
        task_start(collect, NULL);
    collection.running = collection.wanted = true;
}

uint64_t cache_excess(void)
{
    return collection.excess;
}
