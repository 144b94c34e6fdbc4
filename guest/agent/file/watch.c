#include "guest/agent/file/watch.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/layer/walk.h"
#include "common/loop/loop.h"
#include "guest/agent/file/entry.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/staging.h"

#define CREATED ENVD__EVENT_TYPE__EVENT_TYPE_CREATE
#define WRITTEN ENVD__EVENT_TYPE__EVENT_TYPE_WRITE
#define REMOVED ENVD__EVENT_TYPE__EVENT_TYPE_REMOVE
#define RENAMED ENVD__EVENT_TYPE__EVENT_TYPE_RENAME

enum {
    READ_SIZE = 64 << 10,
    KEY_SIZE = 16
};

static const struct {
    uint32_t mask;
    Envd__EventType type;
} kinds[] = {
    {IN_CREATE | IN_MOVED_TO, CREATED},
    {IN_MODIFY, WRITTEN},
    {IN_ATTRIB, ENVD__EVENT_TYPE__EVENT_TYPE_CHMOD},
    {IN_DELETE | IN_DELETE_SELF, REMOVED},
    {IN_MOVED_FROM | IN_MOVE_SELF, RENAMED},
};

struct folder {
    int descriptor;
    char path[]; /* relative to the root */
};

struct watch {
    char *root;
    bool recursive, include_entry, allow_remote;
    struct event *readable;
    struct task_signal news;
    struct task_mutex collecting;
    struct task_group collectors;
    Envd__FileEventList backlog;
    struct error failure;
    bool closed;
    /* The rest belongs to whichever worker runs under `collecting`. */
    int inotify;
    struct table folders; /* by descriptor */
    struct accounts accounts;
    Envd__FileEventList batch;
    uint32_t staged_cookie; /* of the rename that last took a staged file away */
    enum staging_role staged_role;
};

struct scan {
    struct watch *watch;
    const char *path;
    bool report;
};

static size_t watch_count;

static bool report(struct watch *watch, const char *name, Envd__EventType type, struct error *err)
{
    if (watch->batch.n_events == WATCH_BACKLOG_MAX)
        return error_set(err, ERROR_QUOTA, "files under '%s' changed too fast to follow",
                         watch->root);
    Envd__FileEvent *event = xnew(Envd__FileEvent);
    envd__file_event__init(event);
    event->name = xstrdup(*name ? name : ".");
    event->type = type;
    if (watch->include_entry && type != REMOVED && type != RENAMED) {
        auto_free char *path = path_child(watch->root, name);
        event->entry = entry_describe(path, &watch->accounts, NULL);
    }
    array_append(watch->batch.events, watch->batch.n_events, event);
    return true;
}

static char *folder_key(int descriptor, char key[KEY_SIZE])
{
    text_format(key, KEY_SIZE, "%d", descriptor);
    return key;
}

static bool add_folder(struct watch *watch, const char *name, struct error *err)
{
    uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK | (*name ? IN_DONT_FOLLOW : 0);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        mask |= kinds[i].mask;
    auto_free char *path = path_child(watch->root, name);
    int descriptor = inotify_add_watch(watch->inotify, path, mask);
    if (descriptor < 0 && errno == ENOSPC)
        return error_set(err, ERROR_QUOTA, "'%s' has too many folders to watch", watch->root);
    if (descriptor < 0)
        return (*name && (errno == ENOENT || errno == ENOTDIR)) || path_error(err, "watch", path);

    char key[KEY_SIZE];
    struct folder *folder = xmalloc(sizeof(*folder) + strlen(name) + 1);
    folder->descriptor = descriptor;
    memcpy(folder->path, name, strlen(name) + 1);
    free(table_put(&watch->folders, folder_key(descriptor, key), folder));
    return true;
}

static bool scan_entry(struct walk_entry *entry, void *context, struct error *err)
{
    const struct scan *scan = context;
    auto_free char *name = path_child(scan->path, entry->path);
    if (entry->descend && !add_folder(scan->watch, name, err))
        return false;
    if (!scan->report || staging_role(entry->name) != STAGING_NONE)
        return true;
    return report(scan->watch, name, CREATED, err) &&
           (!S_ISREG(entry->status.st_mode) || report(scan->watch, name, WRITTEN, err));
}

/* A new folder may have been filled before its watch was in place; `is_new` reports all it holds.
 */
static bool add_tree(struct watch *watch, const char *name, bool is_new, struct error *err)
{
    if (!add_folder(watch, name, err))
        return false;
    auto_free char *path = path_child(watch->root, name);
    auto_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || walk_tree(fd, scan_entry, &(struct scan){watch, name, is_new}, err);
}

static void remove_tree(struct watch *watch, const char *name)
{
    struct folder *folder;
    table_foreach (folder, &watch->folders) {
        const char *rest = text_after(folder->path, name);
        char key[KEY_SIZE];
        if (!rest || (*rest && *rest != '/'))
            continue;
        inotify_rm_watch(watch->inotify, folder->descriptor);
        free(table_remove(&watch->folders, folder_key(folder->descriptor, key)));
    }
}

static bool translate(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    char key[KEY_SIZE];
    if (event->mask & IN_Q_OVERFLOW)
        return error_set(err, ERROR_QUOTA, "the kernel dropped events of '%s'", watch->root);
    if (event->mask & IN_IGNORED)
        free(table_remove(&watch->folders, folder_key(event->wd, key)));
    const struct folder *folder = table_get(&watch->folders, folder_key(event->wd, key));
    /* What happens to an inner folder itself is also told by its parent. */
    if (!folder || (event->len == 0 && *folder->path))
        return true;
    const char *leaf = event->len ? event->name : "";
    auto_free char *name = path_child(folder->path, leaf);

    if (staging_role(leaf) != STAGING_NONE) {
        if (event->mask & IN_MOVED_FROM) {
            watch->staged_cookie = event->cookie;
            watch->staged_role = staging_role(leaf);
        }
        return true;
    }
    if (event->mask & IN_MOVED_TO && watch->staged_role && event->cookie == watch->staged_cookie)
        return (watch->staged_role != STAGING_NEW || report(watch, name, CREATED, err)) &&
               report(watch, name, WRITTEN, err);

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (event->mask & kinds[i].mask && !report(watch, name, kinds[i].type, err))
            return false;
    if (!watch->recursive || !(event->mask & IN_ISDIR))
        return true;
    if (event->mask & IN_MOVED_FROM)
        remove_tree(watch, name);
    return !(event->mask & (IN_CREATE | IN_MOVED_TO)) ||
           add_tree(watch, name, event->mask & IN_CREATE, err);
}

static bool read_batch(void *argument, struct error *err)
{
    struct watch *watch = argument;
    auto_free char *buffer = xmalloc(READ_SIZE);
    ssize_t size = read(watch->inotify, buffer, READ_SIZE);
    if (size > 0 && watch->include_entry) {
        accounts_release(&watch->accounts);
        accounts_load(&watch->accounts);
    }
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        if (!translate(watch, event, err))
            return false;
        at += (ssize_t)(sizeof(*event) + event->len);
    }
    return true;
}

void watch_catch_up(struct watch *watch)
{
    task_mutex_hold(&watch->collecting);
    if (watch->failure.code || watch->closed)
        return;
    struct error failure = {0};
    task_offload(read_batch, watch, &failure);
    for (size_t i = 0; i < watch->batch.n_events; i++)
        array_append(watch->backlog.events, watch->backlog.n_events, watch->batch.events[i]);
    watch->batch.n_events = 0;
    if (watch->backlog.n_events > WATCH_BACKLOG_MAX)
        error_format(&failure, ERROR_QUOTA, "more than %d events of '%s' were left unread",
                     WATCH_BACKLOG_MAX, watch->root);
    watch->failure = failure;
    task_signal_notify(&watch->news);
}

static void collect(void *argument)
{
    struct watch *watch = argument;
    watch_catch_up(watch);
    if (!watch->failure.code && !watch->closed)
        event_add(watch->readable, NULL);
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct watch *watch = argument;
    task_group_start(&watch->collectors, collect, watch);
}

static bool start_watching(void *argument, struct error *err)
{
    struct watch *watch = argument;
    auto_close int fd = open(watch->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return path_error(err, "watch", watch->root);
    if (!watch->allow_remote && entry_is_remote(fd))
        return error_set(err, ERROR_INVALID, "cannot watch path on network filesystem: %s",
                         watch->root);
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch->inotify < 0)
        return error_from_errno(err, "watch '%s'", watch->root);
    return watch->recursive ? add_tree(watch, "", false, err) : add_folder(watch, "", err);
}

struct watch *watch_open(const char *path, const Envd__WatchRequest *options, struct error *err)
{
    if (watch_count >= WATCHES_MAX) {
        error_format(err, ERROR_QUOTA, "the sandbox already has %d watches", WATCHES_MAX);
        return NULL;
    }
    watch_count++;
    struct watch *watch = xnew(struct watch);
    *watch = (struct watch){
        .root = xstrdup(path),
        .recursive = options->recursive,
        .include_entry = options->include_entry,
        .allow_remote = options->allow_network_mounts,
        .backlog = ENVD__FILE_EVENT_LIST__INIT,
        .inotify = -1,
    };
    if (!task_offload(start_watching, watch, err)) {
        watch_close(watch);
        return NULL;
    }
    watch->readable = event_new(loop_base(), watch->inotify, EV_READ, on_readable, watch);
    event_add(watch->readable, NULL);
    return watch;
}

/* The kernel takes milliseconds over it. */
static bool close_inotify(void *argument, struct error *err)
{
    (void)err;
    close_fd(argument);
    return true;
}

static void destroy(void *argument)
{
    auto_free struct watch *watch = argument;
    task_group_wait(&watch->collectors);
    task_offload(close_inotify, &watch->inotify, NULL);
    for (size_t i = 0; i < watch->backlog.n_events; i++)
        message_free(watch->backlog.events[i]);
    free(watch->backlog.events);
    free(watch->batch.events);
    table_clear(&watch->folders, free);
    accounts_release(&watch->accounts);
    free(watch->root);
}

void watch_close(struct watch *watch)
{
    watch_count--;
    watch->closed = true;
    if (watch->readable)
        event_free(take_pointer(&watch->readable));
    task_start(destroy, watch);
}

struct task_signal *watch_signal(struct watch *watch)
{
    return &watch->news;
}

Envd__FileEventList *watch_take(struct watch *watch, struct error *err)
{
    if (watch->failure.code && watch->backlog.n_events == 0) {
        error_format(err, watch->failure.code, "%s", watch->failure.message);
        return NULL;
    }
    Envd__FileEventList *events = xmemdup(&watch->backlog, sizeof(watch->backlog));
    envd__file_event_list__init(&watch->backlog);
    return events;
}
