/* Changes in a folder, or in a whole tree, collected from inotify until they are taken. */
#pragma once

#include "common/loop/task.h"
#include "proto/envd_filesystem.pb-c.h"

enum {
    WATCHES_MAX = 100,
    WATCH_BACKLOG_MAX = 16384, /* events not yet taken; past it the watch fails */
};

struct watch;

/* Waits. `path` is absolute; the request's own is not used. NULL on failure. */
struct watch *watch_open(const char *path, const Envd__WatchRequest *options, struct error *err);
void watch_close(struct watch *watch);

/* Notified when there is something to take. */
struct task_signal *watch_signal(struct watch *watch);
/* The events since the last call, which may be none; the caller frees them (auto_message). NULL
 * once the watch has lost events and has given all those before the loss. */
Envd__FileEventList *watch_take(struct watch *watch, struct error *err);
/* Waits until whatever has happened so far can be taken. The watch must stay open meanwhile. */
void watch_catch_up(struct watch *watch);
