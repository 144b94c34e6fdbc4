#include "nodelet/sandbox/monitor.h"

#include <inttypes.h>
#include <sys/statvfs.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "nodelet/backend/backend.h"
#include "nodelet/machine/cgroup.h"

enum {
    SAMPLE_INTERVAL_MS = 5000,
    SLICE_MS = 100,
    REPEATS_MAX = 11,
    AGENT_TIMEOUT_MS = 3000,
    RECLAIM_FROM_BYTES = 32 << 20,
    AGENT_ENTRIES_MAX = 1000,
    AGENT_ENTRY_LENGTH_MAX = 4096,
};

#define NS_PER_MS INT64_C(1000000)

/* NULL unless it is running and nobody is changing it. */
static struct sandbox *peek_idle(const char *id)
{
    struct sandbox *sandbox = sandbox_peek(id);
    bool idle = sandbox && sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING &&
                !sandbox->turn.locked;
    return idle ? sandbox : NULL;
}

static void measure_container(const struct machine *machine, const struct cgroup_usage *usage,
                              Cube__NodeMetric *sample)
{
    sample->memory_total = machine->resources.memory_mb * MIB;
    sample->memory_cache = MIN(usage->cache, usage->memory);
    sample->memory_used = usage->memory - sample->memory_cache;
    struct statvfs disk;
    auto_free char *root = xasprintf("/proc/%d/root", machine->pid);
    if (statvfs(root, &disk) == 0) {
        sample->disk_total = disk.f_blocks * disk.f_frsize;
        sample->disk_used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
    }
}

/* `guest` is what a guest with its own kernel says of itself, or NULL. CPU time is always the
 * host's count. */
static void record_sample(struct sandbox *sandbox, const Cube__AgentMetrics *guest)
{
    const struct machine *machine = sandbox->machine;
    struct history *history = &sandbox->history;
    struct cgroup_usage usage;
    if (!cgroup_measure(machine->cgroup, &usage, NULL))
        return;

    Cube__NodeMetric sample = CUBE__NODE_METRIC__INIT;
    sample.time_ms = clock_wall_ms();
    sample.cpu_count = machine->resources.cpus;
    if (guest) {
        sample.memory_total = guest->memory_total;
        sample.memory_used = guest->memory_used;
        sample.memory_cache = guest->memory_cache;
        sample.disk_total = guest->disk_total;
        sample.disk_used = guest->disk_used;
    } else {
        measure_container(machine, &usage, &sample);
    }

    int64_t now = clock_monotonic_ns();
    if (!text_equal(history->machine_id, machine->id)) {
        text_copy(history->machine_id, sizeof history->machine_id, machine->id);
        history->oom_kills = 0;
    } else if (now > history->sampled_ns) {
        double share =
            (double)(usage.cpu_ns - history->cpu_ns) / (double)(now - history->sampled_ns);
        sample.cpu_used_percent = MIN(100 * share / sample.cpu_count, 100);
    }
    if (usage.oom_kills > history->oom_kills)
        history_note(history, "warn",
                     "out of memory: the kernel ended %" PRIu64 " of its processes",
                     usage.oom_kills - history->oom_kills);
    history->cpu_ns = usage.cpu_ns;
    history->oom_kills = usage.oom_kills;
    history->sampled_ns = now;
    history->repeats = 0;
    history_add_sample(history, &sample);
}

/* A container that has not run has changed neither its memory nor its disk. The host may take some
 * of its cache, so it is still measured in full now and then. False if it must be now. */
static bool repeat_sample(struct sandbox *sandbox)
{
    const struct machine *machine = sandbox->machine;
    struct history *history = &sandbox->history;
    uint64_t cpu_ns;
    if (!machine->backend->shares_kernel || history->repeats == REPEATS_MAX ||
        !text_equal(history->machine_id, machine->id) ||
        !cgroup_measure_cpu(machine->cgroup, &cpu_ns, NULL) || cpu_ns != history->cpu_ns)
        return false;
    Cube__NodeMetric sample = *history->samples[history->sample_count - 1];
    sample.time_ms = clock_wall_ms();
    sample.cpu_used_percent = 0;
    history->sampled_ns = clock_monotonic_ns();
    history->repeats++;
    history_add_sample(history, &sample);
    return true;
}

static bool ask_agent(const struct sandbox *sandbox, const char *method, const void *request,
                      void *reply)
{
    auto_free char *channel = xstrdup(sandbox->machine->channel);
    return channel_call(channel, method, request, reply, AGENT_TIMEOUT_MS * time_scale(), NULL);
}

/* That costs a guest some memory of its own, so one that has never used much is not asked. */
static void reclaim(const struct sandbox *sandbox)
{
    struct machine *machine = sandbox->machine;
    struct cgroup_usage usage;
    if (machine->reports_free_pages || !cgroup_measure(machine->cgroup, &usage, NULL) ||
        usage.memory < usage.cache + RECLAIM_FROM_BYTES)
        return;
    machine->reports_free_pages = true;
    ask_agent(sandbox, "ReportFreePages", NULL, NULL);
}

static void sample(const char *id)
{
    struct sandbox *sandbox = peek_idle(id);
    auto_message Cube__AgentMetrics *guest = NULL;
    if (sandbox && !sandbox->machine->backend->shares_kernel)
        sandbox = ask_agent(sandbox, "Metrics", NULL, &guest) ? peek_idle(id) : NULL;
    if (sandbox)
        record_sample(sandbox, guest);
    if (sandbox && guest)
        reclaim(sandbox);
}

static void sample_task(void *argument)
{
    auto_free char *id = argument;
    sample(id);
}

/* The samples are spread over the interval, so that many sandboxes make no spike, but in slices, so
 * that they do not each cost a wake-up. */
static void sample_for_ever(void *unused)
{
    (void)unused;
    int64_t interval_ms = SAMPLE_INTERVAL_MS * time_scale();
    for (;;) {
        int64_t round_end = deadline_after(interval_ms);
        auto_free char **ids = xcalloc(sandbox_table()->count + 1, sizeof(char *));
        size_t count = 0;
        const struct sandbox *sandbox;
        table_foreach (sandbox, sandbox_table())
            ids[count++] = xstrdup(sandbox->id);
        size_t slice = count * SLICE_MS / SAMPLE_INTERVAL_MS + 1;
        for (size_t i = 0; i < count; i++) {
            struct sandbox *idle = peek_idle(ids[i]);
            if (idle && !repeat_sample(idle))
                task_start(sample_task, ids[i]);
            else
                free(ids[i]);
            if ((i + 1) % slice == 0)
                task_sleep(deadline_left(round_end) * (int64_t)slice /
                           (int64_t)(count - i - 1 + slice));
        }
        task_sleep(deadline_left(round_end));
    }
}

void monitor_start(void)
{
    task_start(sample_for_ever, NULL);
}

Cube__NodeMetrics *monitor_metrics(const char *id, struct error *err)
{
    const struct sandbox *known = sandbox_peek(id);
    if (known &&
        (known->history.sample_count == 0 ||
         clock_monotonic_ns() - known->history.sampled_ns > SAMPLE_INTERVAL_MS * NS_PER_MS))
        sample(id);
    auto_release struct sandbox *sandbox = sandbox_hold(id, err);
    if (!sandbox)
        return NULL;
    Cube__NodeMetrics metrics = CUBE__NODE_METRICS__INIT;
    metrics.samples = sandbox->history.samples;
    metrics.n_samples = sandbox->history.sample_count;
    return message_copy(&metrics);
}

static Cube__NodeLogs *merge(const struct history *history, Cube__AgentLogEntry *const *commands,
                             size_t count)
{
    auto_free Cube__NodeLogEntry *converted = xcalloc(count + 1, sizeof *converted);
    auto_free Cube__NodeLogEntry **all = xcalloc(history->note_count + count + 1, sizeof(void *));
    Cube__NodeLogs logs = CUBE__NODE_LOGS__INIT;
    logs.entries = all;
    size_t note = 0;
    for (size_t i = 0; i < count; i++) {
        while (note < history->note_count && history->notes[note]->time_ms <= commands[i]->wall_ms)
            all[logs.n_entries++] = history->notes[note++];
        const char *text = commands[i]->message;
        cube__node_log_entry__init(&converted[i]);
        converted[i].time_ms = commands[i]->wall_ms;
        converted[i].level = "info";
        converted[i].message = text_to_utf8(text, strnlen(text, AGENT_ENTRY_LENGTH_MAX));
        all[logs.n_entries++] = &converted[i];
    }
    while (note < history->note_count)
        all[logs.n_entries++] = history->notes[note++];
    Cube__NodeLogs *result = message_copy(&logs);
    for (size_t i = 0; i < count; i++)
        free(converted[i].message);
    return result;
}

Cube__NodeLogs *monitor_logs(const char *id, struct error *err)
{
    const struct sandbox *idle = peek_idle(id);
    auto_message Cube__AgentLog *log = NULL;
    Cube__AgentLogQuery everything = CUBE__AGENT_LOG_QUERY__INIT;
    if (idle)
        ask_agent(idle, "ReadLog", &everything, &log);
    auto_release struct sandbox *sandbox = sandbox_hold(id, err);
    if (!sandbox)
        return NULL;
    if (!log || log->n_entries == 0)
        return merge(&sandbox->history, NULL, 0);
    size_t count = MIN(log->n_entries, (size_t)AGENT_ENTRIES_MAX);
    return merge(&sandbox->history, log->entries + log->n_entries - count, count);
}
