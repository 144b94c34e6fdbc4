#include "nodelet/machine/machine.h"

#include <event2/event_struct.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/descriptors.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/config/paths.h"
#include "common/loop/loop.h"
#include "common/loop/process.h"
#include "nodelet/backend/backend.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/stored.h"
#include "nodelet/network/network.h"

enum {
    AGENT_TIMEOUT_MS = 30000,
    EXIT_TIMEOUT_MS = 30000,
    DESCRIPTORS_RETRY_MS = 200,
    STARTS_PER_CPU = 4,
    TURN_MS = 2000,
    CONSOLE_TAIL_MAX = 600,
    CONSOLE_READ_MAX = 64 << 10,
};

/* Every machine that this process has made or adopted, by id. */
static struct table machines;
static struct task_group destroying;
static struct {
    struct task_mutex queue;
    struct task_signal finished;
    int starting, limit;
} gate;

static const char *boot_id(void)
{
    static char *id;
    if (!id)
        id = file_read("/proc/sys/kernel/random/boot_id", 64, NULL, NULL);
    return id ? id : "";
}

static struct machine *machine_new(const char *id)
{
    struct machine *machine = xnew(struct machine);
    text_copy(machine->id, sizeof machine->id, id);
    machine->folder = paths_in_home("node/machines/%s", id);
    machine->channel = xasprintf("%s/channel.sock", machine->folder);
    machine->console = xasprintf("%s/console.log", machine->folder);
    machine->cgroup = cgroup_open(id);
    machine->pidfd = -1;
    table_put(&machines, id, machine);
    return machine;
}

static void on_exit_event(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct machine *machine = argument;
    if (machine->on_death)
        machine->on_death(machine, machine->context);
}

static bool watch_process(struct machine *machine, pid_t pid, uint64_t start_time)
{
    machine->pid = pid;
    machine->start_time = start_time;
    machine->pidfd = process_open(pid, start_time);
    if (machine->pidfd < 0)
        return false;
    machine->watch = event_new(loop_base(), machine->pidfd, EV_READ, on_exit_event, machine);
    event_add(machine->watch, NULL);
    return true;
}

bool machine_set_process(struct machine *machine, pid_t pid, struct error *err)
{
    if (watch_process(machine, pid, process_start_time(pid)))
        return true;
    waitpid(pid, NULL, WNOHANG);
    return error_set(err, ERROR_INTERNAL, "its process ended at once");
}

bool machine_alive(const struct machine *machine)
{
    struct pollfd ended = {.fd = machine->pidfd, .events = POLLIN};
    return machine->pidfd >= 0 && poll(&ended, 1, 0) == 0;
}

/* Valid UTF-8 on the heap. The console may be a file or a pipe. */
static char *console_tail(const struct machine *machine)
{
    auto_free char *text = xmalloc(CONSOLE_READ_MAX);
    auto_close int fd = open(machine->console, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return xstrdup("");
    lseek(fd, -CONSOLE_TAIL_MAX, SEEK_END);
    ssize_t end = read(fd, text, CONSOLE_READ_MAX);
    end = MAX(end, 0);
    while (end > 0 && (unsigned char)text[end - 1] <= ' ')
        end--;
    ssize_t start = MAX(end - CONSOLE_TAIL_MAX, 0);
    return text_to_utf8(text + start, (size_t)(end - start));
}

void machine_explain_death(const struct machine *machine, char *reason, size_t size)
{
    struct cgroup_usage usage = {0};
    cgroup_measure(machine->cgroup, &usage, NULL);
    auto_free char *tail = console_tail(machine);
    text_format(reason, size, "its process ended%s%s%s",
                usage.oom_kills ? " after it ran out of memory" : "",
                *tail ? "; the console ends with: " : "", tail);
}

static bool await_agent(struct machine *machine, struct error *err)
{
    int64_t deadline = deadline_after(AGENT_TIMEOUT_MS * time_scale());
    for (int64_t pause_ms = 1;; pause_ms = MIN(pause_ms * 2, 10 * time_scale())) {
        auto_message Cube__AgentInfo *info = NULL;
        if (channel_call(machine->channel, "Ping", NULL, &info, deadline_left(deadline), err)) {
            if (!text_is_name(info->envd_version, sizeof machine->envd_version - 1))
                return error_set(err, ERROR_INTERNAL, "its agent has no valid version");
            return text_copy(machine->envd_version, sizeof machine->envd_version,
                             info->envd_version);
        }
        if (task_wait_fd(machine->pidfd, EV_READ, pause_ms))
            return error_set(err, ERROR_INTERNAL, "it ended before its agent answered");
        if (deadline_left(deadline) == 0)
            return error_prefix(err, "its agent did not answer");
    }
}

static bool save_record(struct machine *machine, struct error *err)
{
    Cube__NodeResources resources = machine_resources_to_message(&machine->resources);
    Cube__StoredMachine record = CUBE__STORED_MACHINE__INIT;
    record.resources = &resources;
    record.boot_id = (char *)boot_id();
    record.backend = (char *)machine->backend->name;
    record.pid = machine->pid;
    record.start_time = machine->start_time;
    record.envd_version = machine->envd_version;
    return stored_save(machine->folder, "record", &record, STORED_VOLATILE, err);
}

static bool start(struct machine *machine, const struct machine_source *source, struct error *err)
{
    const struct backend *backend = machine->backend;
    struct cgroup_limits limits = {
        .cpus = machine->resources.cpus,
        .memory = machine->resources.memory_mb * (MIB + backend->page_table_bytes_per_mb) +
                  (uint64_t)machine->resources.disk_mb * backend->block_map_bytes_per_mb +
                  backend->memory_overhead_mb * MIB,
        .processes = backend->process_limit ?: (uint32_t)settings()->processes,
    };
    if (!source->checkpoint &&
        (source->layer_count == 0 || source->layer_count > MACHINE_LAYERS_MAX))
        return error_set(err, ERROR_INVALID, "it has %zu layers, and must have 1 to %d",
                         source->layer_count, MACHINE_LAYERS_MAX);
    return folder_make(machine->folder, 0700, err) &&
           cgroup_create(machine->cgroup, &limits, err) && backend->start(machine, source, err) &&
           (*machine->envd_version || await_agent(machine, err)) && save_record(machine, err);
}

static void end_turn(int fd, short events, void *held)
{
    (void)fd, (void)events;
    gate.starting -= *(bool *)held;
    *(bool *)held = false;
    task_signal_notify(&gate.finished);
}

/* A burst of starts takes turns, so that the first are quick and none times out in the crowd. A
 * turn is short, or guests that never answer would keep everyone else from starting. */
static bool start_in_turn(struct machine *machine, const struct machine_source *source,
                          struct error *err)
{
    gate.limit = gate.limit ?: get_nprocs() * STARTS_PER_CPU;
    task_mutex_lock(&gate.queue);
    while (gate.starting >= gate.limit)
        task_signal_wait(&gate.finished, TASK_FOREVER);
    gate.starting++;
    task_mutex_unlock(&gate.queue);

    bool held = true;
    struct event overdue;
    struct timeval length = loop_interval(TURN_MS * time_scale());
    event_assign(&overdue, loop_base(), -1, 0, end_turn, &held);
    event_add(&overdue, &length);
    bool started = start(machine, source, err);
    event_del(&overdue);
    end_turn(-1, 0, &held);
    return started;
}

struct machine *machine_create(const struct machine_source *source,
                               const struct machine_resources *resources, struct error *err)
{
    char id[MACHINE_ID_SIZE];
    random_id(id, sizeof id);
    struct machine *machine = machine_new(id);
    machine->backend = source->backend;
    machine->resources = *resources;
    struct error cause = {0};
    if (start_in_turn(machine, source, &cause)) {
        if (machine->backend->greet)
            machine->backend->greet(machine);
        return machine;
    }
    auto_free char *tail = console_tail(machine);
    error_format(err, cause.code, "start the %s: %s%s%s", machine->backend->name, cause.message,
                 *tail ? "; the console ends with: " : "", tail);
    machine_destroy(machine);
    return NULL;
}

static void condemn(struct machine *machine)
{
    if (machine->watch)
        event_free(take_pointer(&machine->watch));
    if (machine->pidfd >= 0)
        process_signal(machine->pidfd, SIGKILL);
}

void machine_stop(struct machine *machine)
{
    condemn(machine);
    if (machine->pidfd >= 0) {
        /* Under cgroup v1 a frozen process does not die until it is thawed. */
        cgroup_freeze(machine->cgroup, false, NULL);
        task_wait_fd(machine->pidfd, EV_READ, EXIT_TIMEOUT_MS * time_scale());
    }
    if (machine->backend && machine->backend->lingers)
        cgroup_remove(machine->cgroup, NULL);
}

void machine_destroy(struct machine *machine)
{
    if (!machine)
        return;
    machine_stop(machine);
    struct error err = {0};
    if (!cgroup_remove(machine->cgroup, &err))
        log_error("machine %s: %s", machine->id, err.message);
    if (machine->pidfd >= 0)
        waitid(P_PIDFD, (id_t)machine->pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
    close_fd(&machine->pidfd);
    network_release(machine->id);
    if (machine->backend && machine->backend->release)
        machine->backend->release(machine);
    files_remove(machine->folder);

    table_remove(&machines, machine->id);
    cgroup_close(machine->cgroup);
    free(machine->folder);
    free(machine->channel);
    free(machine->console);
    free(machine);
}

static void destroy_task(void *argument)
{
    struct machine *machine = argument;
    /* One that is frozen may not die until it is thawed, which takes a descriptor. */
    while (descriptors_are_short() && machine_alive(machine))
        task_sleep(DESCRIPTORS_RETRY_MS);
    machine_destroy(machine);
}

void machine_destroy_later(struct machine *machine)
{
    if (!machine)
        return;
    condemn(machine);
    task_group_start(&destroying, destroy_task, machine);
}

void machine_drain(void)
{
    task_group_wait(&destroying);
}

static bool find_process(struct machine *machine, struct error *err)
{
    auto_message Cube__StoredMachine *record =
        stored_load(machine->folder, "record", &cube__stored_machine__descriptor, err);
    if (!record)
        return false;
    machine->backend = backend_named(record->backend);
    if (!machine->backend)
        return error_set(err, ERROR_CORRUPT, "there is no backend named %s", record->backend);
    machine->resources = machine_resources_from_message(record->resources);
    text_copy(machine->envd_version, sizeof machine->envd_version, record->envd_version);
    if (!text_equal(record->boot_id, boot_id()))
        return error_set(err, ERROR_NOT_FOUND, "the host has restarted");
    return watch_process(machine, record->pid, record->start_time) ||
           error_set(err, ERROR_NOT_FOUND, "its process has ended");
}

struct machine *machine_adopt(const char *id)
{
    auto_free char *folder = paths_in_home("node/machines/%s", id);
    if (!text_is_name(id, MACHINE_ID_SIZE - 1) || !file_exists(folder))
        return NULL;
    struct machine *machine = machine_new(id);
    struct error err = {0};
    if (find_process(machine, &err) &&
        (!machine->backend->adopt || machine->backend->adopt(machine, &err)))
        return machine;
    log_warn("machine %s cannot be taken over: %s", id, err.message);
    machine_destroy(machine);
    return NULL;
}

bool machine_known(const char *id)
{
    return table_get(&machines, id) != NULL;
}

static bool destroy_stray(const char *id)
{
    if (machine_known(id))
        return true;
    if (!text_is_name(id, MACHINE_ID_SIZE - 1))
        return false;
    struct machine *machine = machine_new(id);
    find_process(machine, NULL);
    for (size_t i = 0; !machine->backend && backend_offered(i); i++)
        if (backend_offered(i)->release)
            backend_offered(i)->release(machine);
    machine_destroy_later(machine);
    return true;
}

bool machine_sweep(struct error *err)
{
    bool listed = files_sweep("machines", destroy_stray, err);
    machine_drain();
    return listed && cgroup_sweep(machine_known, err);
}

Cube__NodeResources machine_resources_to_message(const struct machine_resources *resources)
{
    Cube__NodeResources message = CUBE__NODE_RESOURCES__INIT;
    message.cpus = resources->cpus;
    message.memory_mb = resources->memory_mb;
    message.disk_mb = resources->disk_mb;
    return message;
}

struct machine_resources machine_resources_from_message(const Cube__NodeResources *message)
{
    if (!message)
        return (struct machine_resources){0};
    return (struct machine_resources){message->cpus, message->memory_mb, message->disk_mb};
}
