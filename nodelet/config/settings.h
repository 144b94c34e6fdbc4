/* The [node] section of the settings. */
#pragma once

#include "common/base/error.h"

struct node_settings {
    const char *id;
    const char *backend;
    int64_t pool; /* ready machines for each template in use */
    /* What running sandboxes may add up to. */
    int64_t cpus, memory, max_sandboxes;
    int64_t processes; /* threads in one container */
};

bool settings_load(struct error *err);
const struct node_settings *settings(void);
