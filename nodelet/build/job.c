#include "nodelet/build/job.h"

#include <signal.h>
#include <stdarg.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/build/settings.h"

enum {
    ENTRY_COST = 64
};

struct job *job_new(const Cube__BuildOrder *order)
{
    Cube__BuildProgress progress = CUBE__BUILD_PROGRESS__INIT;
    progress.state = CUBE__BUILD_STATE__BUILD_RUNNING;
    struct job *job = xnew(struct job);
    job->order = message_copy(order);
    job->scratch = paths_in_home("node/builds/%s", order->build_id);
    job->progress = message_copy(&progress);
    job->forced = order->recipe->force;
    job->limits.size = (uint64_t)build_settings.layer_size;
    job->limits.cancelled = &job->cancelled;
    job_enter(job, "base");
    return job;
}

void job_free(struct job *job)
{
    message_free(job->order);
    message_free(job->progress);
    free(job->scratch);
    free(job);
}

void job_cancel(struct job *job)
{
    job->cancelled = true;
    if (job->machine)
        process_signal(job->machine->pidfd, SIGKILL);
}

char *job_new_path(struct job *job)
{
    return xasprintf("%s/%u", job->scratch, job->file_count++);
}

static void append(struct job *job, const char *level, const char *text, size_t length)
{
    auto_free char *message = text_to_utf8(text, length);
    Cube__BuildLogEntry entry = CUBE__BUILD_LOG_ENTRY__INIT;
    entry.time_ms = clock_wall_ms();
    entry.level = (char *)level;
    entry.step = job->step;
    entry.message = message;
    array_append(job->progress->log, job->progress->n_log, message_copy(&entry));
    task_signal_notify(&job->changed);
}

static void end_line(struct job *job)
{
    static const char notice[] = "The log is full: further output is left out";
    if (job->line_length > 0 && job->output_size <= JOB_LOG_MAX) {
        append(job, "info", job->line, job->line_length);
        job->output_size += job->line_length + ENTRY_COST;
        if (job->output_size > JOB_LOG_MAX)
            append(job, "warn", notice, strlen(notice));
    }
    job->line_length = 0;
}

void job_enter(struct job *job, const char *step)
{
    end_line(job);
    text_copy(job->step, sizeof job->step, step);
    job->tail[0] = '\0';
}

void job_log(struct job *job, const char *level, const char *format, ...)
{
    char text[JOB_LINE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    end_line(job);
    append(job, level, text, strlen(text));
}

static char printable(char byte)
{
    return byte ? byte : '?';
}

static void keep_tail(struct job *job, const char *bytes, size_t size)
{
    size_t added = MIN(size, JOB_TAIL_SIZE), had = strlen(job->tail);
    size_t kept = MIN(had, JOB_TAIL_SIZE - added);
    memmove(job->tail, job->tail + had - kept, kept);
    for (size_t i = 0; i < added; i++)
        job->tail[kept + i] = printable(bytes[size - added + i]);
    job->tail[kept + added] = '\0';
}

bool job_output(const void *data, size_t size, void *context, struct error *err)
{
    struct job *job = context;
    const char *bytes = data;
    keep_tail(job, bytes, size);
    for (size_t i = 0; i < size && job->output_size <= JOB_LOG_MAX; i++) {
        if (bytes[i] != '\n' && bytes[i] != '\r')
            job->line[job->line_length++] = printable(bytes[i]);
        if (bytes[i] == '\n' || bytes[i] == '\r' || job->line_length == JOB_LINE_MAX)
            end_line(job);
    }
    return !job->cancelled || error_set(err, ERROR_CANCELLED, "cancelled");
}

void job_end(struct job *job, const struct error *failure)
{
    Cube__BuildProgress *progress = job->progress;
    if (failure) {
        const char *reason = job->cancelled ? "the build was cancelled" : failure->message;
        job_log(job, "error", "%s", reason);
        progress->reason = text_to_utf8(reason, strlen(reason));
        progress->step = xstrdup(job->step);
    }
    progress->state = failure ? CUBE__BUILD_STATE__BUILD_FAILED : CUBE__BUILD_STATE__BUILD_READY;
    job->ended_at = clock_monotonic_ms();
    task_signal_notify(&job->changed);
}
