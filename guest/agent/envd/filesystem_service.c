/* As in envd, these run as root. The user decides where relative paths start and who owns what is
 * made. */
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/file/archive.h"
#include "guest/agent/file/entry.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/watch.h"

enum {
    WATCHER_ID_SIZE = 17
};

struct job {
    struct account account;
    char path[PATH_MAX], destination[PATH_MAX];
    unsigned depth;
    void *reply;
};

/* A watch that a client polls. */
struct watcher {
    struct watch *watch;
    struct task_mutex polling;
};

static struct table watchers;

static bool prepare(struct connect_call *call, const char *path, struct job *job, struct error *err)
{
    job->reply = NULL;
    return access_account(connect_exchange(call), &job->account, err) &&
           access_path(&job->account, path, job->path, err);
}

static bool perform(struct connect_call *call, bool (*work)(void *, struct error *),
                    struct job *job, struct error *err)
{
    bool done = task_offload(work, job, err);
    auto_message void *reply = job->reply;
    return done && (!reply || connect_send(call, reply, err));
}

static bool perform_on_path(struct connect_call *call, const Envd__PathRequest *request,
                            bool (*work)(void *, struct error *), struct error *err)
{
    struct job job;
    return prepare(call, request->path, &job, err) && perform(call, work, &job, err);
}

static bool reply_with_entry(struct job *job, const char *path, struct error *err)
{
    auto_accounts struct accounts accounts;
    accounts_load(&accounts);
    Envd__EntryReply *reply = job->reply = xnew(Envd__EntryReply);
    envd__entry_reply__init(reply);
    reply->entry = entry_describe(path, &accounts, err);
    return reply->entry != NULL;
}

static bool do_stat(void *argument, struct error *err)
{
    struct job *job = argument;
    return reply_with_entry(job, job->path, err);
}

static bool stat_path(struct connect_call *call, const void *request, struct error *err)
{
    return perform_on_path(call, request, do_stat, err);
}

static bool do_make_folder(void *argument, struct error *err)
{
    struct job *job = argument;
    struct stat status;
    if (stat(job->path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, ERROR_EXISTS, "directory already exists: %s", job->path);
    return path_make_folders(job->path, &job->account, err) && do_stat(job, err);
}

static bool make_folder(struct connect_call *call, const void *request, struct error *err)
{
    return perform_on_path(call, request, do_make_folder, err);
}

static bool do_remove(void *argument, struct error *err)
{
    const struct job *job = argument;
    if (text_equal(job->path, "/") || text_equal(path_name(job->path), ".."))
        return error_set(err, ERROR_INVALID, "'%s' cannot be removed", job->path);
    return tree_remove(job->path, err);
}

static bool remove_path(struct connect_call *call, const void *request, struct error *err)
{
    return perform_on_path(call, request, do_remove, err);
}

/* overlayfs cannot rename a folder that came with the image, and nothing can across mounts. */
static bool do_move(void *argument, struct error *err)
{
    struct job *job = argument;
    struct stat status;
    auto_free char *parent = path_folder(job->destination);
    if (lstat(job->path, &status) < 0)
        return path_error(err, "move", job->path);
    if (!path_make_folders(parent, &job->account, err))
        return false;
    if (rename(job->path, job->destination) < 0 &&
        !(errno == EXDEV ? archive_move(job->path, job->destination, err)
                         : path_error(err, "move a file to", job->destination)))
        return false;
    return reply_with_entry(job, job->destination, err);
}

static bool move(struct connect_call *call, const void *message, struct error *err)
{
    const Envd__MoveRequest *request = message;
    struct job job;
    return prepare(call, request->source, &job, err) &&
           access_path(&job.account, request->destination, job.destination, err) &&
           perform(call, do_move, &job, err);
}

static bool do_list(void *argument, struct error *err)
{
    struct job *job = argument;
    job->reply = entry_list(job->path, job->depth, err);
    return job->reply != NULL;
}

static bool list(struct connect_call *call, const void *message, struct error *err)
{
    const Envd__ListRequest *request = message;
    struct job job;
    job.depth = MAX(request->depth, 1);
    return prepare(call, request->path, &job, err) && perform(call, do_list, &job, err);
}

static struct watch *open_watch(struct connect_call *call, const Envd__WatchRequest *request,
                                struct error *err)
{
    struct job job;
    return prepare(call, request->path, &job, err) ? watch_open(job.path, request, err) : NULL;
}

static bool send_events(struct connect_call *call, struct watch *watch, struct error *err)
{
    Envd__Nothing nothing = ENVD__NOTHING__INIT;
    Envd__WatchReply reply = ENVD__WATCH_REPLY__INIT, keepalive = ENVD__WATCH_REPLY__INIT;
    keepalive.kind_case = ENVD__WATCH_REPLY__KIND_KEEPALIVE;
    keepalive.keepalive = &nothing;
    reply.kind_case = ENVD__WATCH_REPLY__KIND_START;
    reply.start = &nothing;

    for (bool going = connect_send(call, &reply, err); going;) {
        auto_message Envd__FileEventList *news = watch_take(watch, err);
        going = news &&
                (news->n_events > 0 || connect_wait(call, watch_signal(watch), &keepalive, err));
        for (size_t i = 0; going && i < news->n_events; i++) {
            reply.kind_case = ENVD__WATCH_REPLY__KIND_FILESYSTEM;
            reply.filesystem = news->events[i];
            going = connect_send(call, &reply, err);
        }
    }
    return false;
}

static bool stream_watch(struct connect_call *call, const void *request, struct error *err)
{
    struct watch *watch = open_watch(call, request, err);
    if (!watch)
        return false;
    bool whole = send_events(call, watch, err);
    watch_close(watch);
    return whole;
}

static bool create_watcher(struct connect_call *call, const void *request, struct error *err)
{
    struct watcher watcher = {.watch = open_watch(call, request, err)};
    if (!watcher.watch)
        return false;
    char id[WATCHER_ID_SIZE];
    random_id(id, sizeof(id));
    table_put(&watchers, id, xmemdup(&watcher, sizeof(watcher)));
    Envd__Watcher reply = ENVD__WATCHER__INIT;
    reply.watcher_id = id;
    return connect_send(call, &reply, err);
}

static struct watcher *find_watcher(const Envd__Watcher *request, struct error *err)
{
    struct watcher *watcher = table_get(&watchers, request->watcher_id);
    if (!watcher)
        error_format(err, ERROR_NOT_FOUND, "watcher with id %s not found", request->watcher_id);
    return watcher;
}

static bool poll_watcher(struct connect_call *call, const void *request, struct error *err)
{
    struct watcher *watcher = find_watcher(request, err);
    if (!watcher)
        return false;
    task_mutex_hold(&watcher->polling);
    watch_catch_up(watcher->watch);
    auto_message Envd__FileEventList *news = watch_take(watcher->watch, err);
    return news && connect_send(call, news, err);
}

static bool remove_watcher(struct connect_call *call, const void *message, struct error *err)
{
    (void)call;
    const Envd__Watcher *request = message;
    auto_free struct watcher *watcher = find_watcher(request, err);
    if (!watcher)
        return false;
    table_remove(&watchers, request->watcher_id);
    task_mutex_hold(&watcher->polling); /* behind every poll that found it */
    watch_close(watcher->watch);
    return true;
}

static const struct connect_method methods[] = {
    {"Stat", CONNECT_UNARY, stat_path},
    {"MakeDir", CONNECT_UNARY, make_folder},
    {"Move", CONNECT_UNARY, move},
    {"ListDir", CONNECT_UNARY, list},
    {"Remove", CONNECT_UNARY, remove_path},
    {"WatchDir", CONNECT_SERVER_STREAM, stream_watch},
    {"CreateWatcher", CONNECT_UNARY, create_watcher},
    {"GetWatcherEvents", CONNECT_UNARY, poll_watcher},
    {"RemoveWatcher", CONNECT_UNARY, remove_watcher},
};

const struct connect_service envd_filesystem_service = {&envd__filesystem__descriptor, methods,
                                                        ARRAY_SIZE(methods)};
