#include "nodelet/bundle/known.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/programs.h"

enum {
    ENTRIES_MAX = 4096,
    /* A smaller file is as quickly read or fetched as searched for. */
    SIZE_MIN = 256 << 10,
};

struct identity {
    uint64_t device, inode, size, modified_ns;
};

static struct entry {
    struct identity identity;
    Cube__BundleFile *file;
    uint64_t used;
} entries[ENTRIES_MAX];
static uint64_t uses;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct identity identity_of(const struct stat *status)
{
    return (struct identity){status->st_dev, status->st_ino, (uint64_t)status->st_size,
                             (uint64_t)status->st_mtim.tv_sec * 1000000000 +
                                 (uint64_t)status->st_mtim.tv_nsec};
}

/* A copy of the entry for the file, or NULL. */
static Cube__BundleFile *recall(const struct stat *status)
{
    struct identity identity = identity_of(status);
    Cube__BundleFile *file = NULL;
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + ENTRIES_MAX && entry->file; entry++) {
        if (memcmp(&entry->identity, &identity, sizeof identity) == 0) {
            entry->used = ++uses;
            file = message_copy(entry->file);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return file;
}

void known_add(int fd, const Cube__BundleFile *file)
{
    struct stat status;
    if (file->size < SIZE_MIN || fstat(fd, &status) < 0)
        return;
    pthread_mutex_lock(&lock);
    struct entry *oldest = entries;
    for (struct entry *entry = entries; entry < entries + ENTRIES_MAX; entry++)
        oldest = entry->used < oldest->used ? entry : oldest;
    message_free(oldest->file);
    *oldest = (struct entry){identity_of(&status), message_copy(file), ++uses};
    pthread_mutex_unlock(&lock);
}

Cube__BundleFile *known_describe(int fd, struct error *err)
{
    struct stat status;
    Cube__BundleFile *file = fstat(fd, &status) == 0 ? recall(&status) : NULL;
    if (!file && (file = chunk_describe(fd, err)))
        known_add(fd, file);
    return file;
}

static bool has_seen(const char *digest)
{
    bool seen = false;
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + ENTRIES_MAX && entry->file; entry++)
        seen |= text_equal(entry->file->digest, digest);
    pthread_mutex_unlock(&lock);
    return seen;
}

/* `may_read` is for files that are sure never to change. */
static bool link_if_same(const char *path, bool may_read, const Cube__BundleFile *wanted,
                         const char *target)
{
    struct stat status, after;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        (uint64_t)status.st_size != wanted->size)
        return false;
    auto_close int fd = may_read ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    auto_message Cube__BundleFile *file = fd >= 0 ? known_describe(fd, NULL) : recall(&status);
    if (!file || !text_equal(file->digest, wanted->digest) || !files_share(path, target, NULL))
        return false;
    /* The path may have been given to another file meanwhile. */
    if (stat(path, &after) == 0 && after.st_ino == status.st_ino)
        return true;
    unlink(target);
    return false;
}

static bool search(const char *root, const char *pattern, bool may_read,
                   const Cube__BundleFile *wanted, const char *target)
{
    /* Through a descriptor, since the root's own name may hold a pattern's characters. */
    auto_close int folder = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_free char *full = xasprintf("/proc/self/fd/%d/%s", folder, pattern);
    auto_cleanup(globfree) glob_t found = {0};
    if (folder < 0 || glob(full, GLOB_NOSORT | GLOB_BRACE, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (link_if_same(found.gl_pathv[i], may_read, wanted, target))
            return true;
    return false;
}

static bool search_installed(const Cube__BundleFile *wanted, const char *target)
{
    for (enum program program = 0; program < PROGRAM_COUNT; program++) {
        auto_free char *path = program_of_node(program);
        if (link_if_same(path, true, wanted, target))
            return true;
    }
    return search(paths_cache(), "templates/*/*.erofs", true, wanted, target) ||
           search(PATHS_SYSTEM_CACHE, "templates/*/*.erofs", true, wanted, target);
}

bool known_link(const Cube__BundleFile *wanted, const char *target)
{
    return wanted->size >= SIZE_MIN &&
           (search(paths_home(), "node/templates/*/*.erofs", true, wanted, target) ||
            search_installed(wanted, target) ||
            (has_seen(wanted->digest) &&
             search(paths_home(), "node/{scratch/*{,/*},checkpoints/*,sandboxes/*/*,machines/*}/*",
                    false, wanted, target)));
}
