/* What the node remembers of a sandbox's recent past. It is in memory only, and starts again with
 * the nodelet. Zeroed is empty. */
#pragma once

#include <stdbool.h>

#include "common/base/macros.h"
#include "proto/node.pb-c.h"

enum {
    HISTORY_SAMPLES_MAX = 720, /* an hour's */
    HISTORY_NOTES_MAX = 100,
};

struct history {
    /* Oldest first. */
    Cube__NodeMetric **samples;
    size_t sample_count;
    Cube__NodeLogEntry **notes;
    size_t note_count;

    /* The counters at the last sample, and the machine whose they are. */
    char machine_id[16];
    uint64_t cpu_ns, oom_kills;
    int64_t sampled_ns;
    unsigned repeats; /* how many of the latest samples are copies of the one before them */
};

void history_note(struct history *history, const char *level, const char *format, ...)
    printf_like(3, 4);
void history_add_sample(struct history *history, const Cube__NodeMetric *sample);
void history_free(struct history *history);
