/* One build in progress: its order, its log and its scratch folder. */
#pragma once

#include "nodelet/layer/filetree.h"
#include "nodelet/machine/machine.h"
#include "proto/template.pb-c.h"

enum {
    JOB_LOG_MAX = 1 << 20, /* of commands' output; past it, only the steps are logged */
    JOB_LINE_MAX = 4096,
    JOB_TAIL_SIZE = 500,
};

struct job {
    Cube__BuildOrder *order;
    char *scratch; /* HOME/node/builds/ID */
    unsigned file_count;

    Cube__BuildProgress *progress;
    struct task_signal changed;
    char step[16];
    size_t output_size;
    /* The line being put together, and the end of the present step's output. */
    char line[JOB_LINE_MAX], tail[JOB_TAIL_SIZE + 1];
    size_t line_length;

    /* From here on the cache is not read. */
    bool forced;
    atomic_bool cancelled;
    struct filetree_limits limits;
    struct machine *machine; /* that runs the present step */
    int64_t ended_at;
};

struct job *job_new(const Cube__BuildOrder *order);
void job_free(struct job *job);

/* Makes whatever the job is doing fail soon. */
void job_cancel(struct job *job);
/* A name in the scratch folder that is not in use, on the heap. */
char *job_new_path(struct job *job);

/* Names the step that what follows belongs to. */
void job_enter(struct job *job, const char *step);
void job_log(struct job *job, const char *level, const char *format, ...) printf_like(3, 4);
/* A channel_sink for a command's output. */
bool job_output(const void *data, size_t size, void *job, struct error *err);
/* Records the outcome. `failure` is NULL for a success. */
void job_end(struct job *job, const struct error *failure);
