/* The [node] section of the settings. */
#pragma once

#include "common/config/config.h"

struct node_settings {
    const char *id;
    const char *backend;
    struct config_list other_backends;
    int64_t pool; /* ready machines for each template in use */
    /* What running sandboxes may add up to. */
    int64_t cpus, memory, max_sandboxes;
    int64_t disk; /* 0: the file system's size times disk_overcommit; see capacity_disk_mb */
    int64_t cpu_overcommit, memory_overcommit, disk_overcommit;
    int64_t max_starting;      /* creates that the scheduler sends at once */
    struct config_list labels; /* KEY=VALUE */
    int64_t processes;         /* threads in one container */
    int64_t overdue_seconds;   /* see overdue.h */
    bool criu, reserve_disks;
};

bool settings_load(struct error *err);
const struct node_settings *settings(void);
