/* The container and gvisor backends, which differ in how they start. A container's folder, like
 * a checkpoint's, holds "disk", "layer.N" and the record "container". */
#include "nodelet/backend/backend.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "nodelet/config/capacity.h"
#include "nodelet/config/settings.h"
#include "nodelet/container/criu.h"
#include "nodelet/container/disk.h"
#include "nodelet/container/filter.h"
#include "nodelet/container/greeting.h"
#include "nodelet/container/gvisor.h"
#include "nodelet/container/helper.h"
#include "nodelet/container/host_name.h"
#include "nodelet/container/loop.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/programs.h"
#include "nodelet/machine/stored.h"
#include "nodelet/network/network.h"

enum {
    RESTORE_MS_PER_MB = 20,
    NUMBER_SIZE = 12,
};

struct container {
    Cube__StoredContainer record;
    char *disk;
    /* An adopted container has neither of these: its own mounts keep its devices. */
    struct loop_device *layers[MACHINE_LAYERS_MAX];
    int console;
    size_t mount_count;
    bool writes_lost;
};

/* The arguments of work that runs on a worker. */
struct job {
    const struct machine *machine;
    const struct machine_source *source;
    const char *checkpoint;
    Cube__StoredContainer *record;
    struct loop_device disk;
    uint64_t size;
};

static bool probe_with(const char *runtime, struct error *err)
{
    const char *const programs[][2] = {{runtime, runtime}, {"mke2fs", "e2fsprogs"}};
    if (geteuid() != 0)
        return error_set(err, ERROR_FORBIDDEN, "it mounts file systems, so run it as root");
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
        if (!process_available(programs[i][0]))
            return error_set(err, ERROR_UNSUPPORTED, "%s is not in PATH; install the package %s",
                             programs[i][0], programs[i][1]);
    if (!file_exists("/dev/loop-control"))
        return error_set(err, ERROR_UNSUPPORTED, "there are no loop devices; run `modprobe loop`");
    return true;
}

static bool probe(struct error *err)
{
    return probe_with("crun", err);
}

static bool probe_gvisor(struct error *err)
{
    return probe_with(GVISOR_PROGRAM, err) && gvisor_probe(err);
}

/* Loading the nodelet's libraries is a sixth of a start, and cube-box is static and has the same
 * helper. It is held open, so that an upgrade does not change it under a running nodelet. */
static char *static_helper;
static ProtobufCBinaryData filter;

static bool setup(struct error *err)
{
    auto_free char *path = paths_program("cube-box");
    int held = access(path, X_OK) == 0 ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (held >= 0)
        static_helper = xasprintf("/proc/%d/fd/%d", getpid(), held);
    return filter_compile(&filter, err) && criu_setup(err);
}

static bool is_gvisor(const struct machine *machine)
{
    return machine->backend == &backend_gvisor;
}

static char *runtime_root_of(const struct machine *machine)
{
    return is_gvisor(machine) ? xasprintf("%s/runtime", machine->folder)
                              : paths_in_home("node/runtime");
}

static struct container *container_new(struct machine *machine)
{
    struct container *container = xnew(struct container);
    cube__stored_container__init(&container->record);
    container->disk = xasprintf("%s/disk", machine->folder);
    container->console = -1;
    machine->backend_state = container;
    return container;
}

static char *layer_path(const char *folder, size_t index)
{
    return xasprintf("%s/layer.%zu", folder, index);
}

static bool load_record(const char *folder, Cube__StoredContainer *record, struct error *err)
{
    auto_message Cube__StoredContainer *stored =
        stored_load(folder, "container", &cube__stored_container__descriptor, err);
    if (!stored)
        return false;
    if (stored->layer_count == 0 || stored->layer_count > MACHINE_LAYERS_MAX)
        return error_set(err, ERROR_CORRUPT, "%s has %u layers", folder, stored->layer_count);
    record->layer_count = stored->layer_count;
    record->loop_number = stored->loop_number;
    record->disk_checksum = stored->disk_checksum;
    return true;
}

static bool share_layers(const char *from, const char *to, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        auto_free char *source = layer_path(from, i);
        auto_free char *target = layer_path(to, i);
        if (!files_share(source, target, err))
            return false;
    }
    return true;
}

static bool restore_files(const struct job *job, const struct container *container,
                          struct error *err)
{
    const char *checkpoint = job->source->checkpoint;
    auto_free char *saved = xasprintf("%s/disk", checkpoint);
    uint64_t checksum;
    if (!share_layers(checkpoint, job->machine->folder, container->record.layer_count, err) ||
        !files_copy(saved, container->disk, NULL, err) ||
        !disk_checksum(container->disk, &checksum, err))
        return false;
    if (checksum != container->record.disk_checksum)
        return error_set(err, ERROR_CORRUPT, "%s is damaged: its checksum is wrong", saved);
    return true;
}

static bool lay_out_work(void *argument, struct error *err)
{
    struct job *job = argument;
    const struct container *container = job->machine->backend_state;
    if (job->source->checkpoint && !restore_files(job, container, err))
        return false;
    for (size_t i = 0; i < job->source->layer_count; i++) {
        auto_free char *target = layer_path(job->machine->folder, i);
        if (!files_share(job->source->layers[i], target, err))
            return false;
    }
    return program_lay_out(PROGRAM_AGENT, job->source->checkpoint, job->machine->folder, err) &&
           (job->machine->memory_restored ? criu_lay_out(job->machine, job->source->checkpoint, err)
                                          : criu_prepare(job->machine, err)) &&
           (job->machine->sparse_disk || disk_reserve(container->disk, err)) &&
           loop_attach(&job->disk, container->disk, false, err);
}

/* A pipe, so that the sandbox cannot fill the host's disk through it. Both ends are one descriptor,
 * so a writer is neither blocked nor signalled while no nodelet reads. */
static bool open_console(const struct machine *machine, struct container *container,
                         struct error *err)
{
    if (mkfifo(machine->console, 0600) == 0)
        container->console = open(machine->console, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return container->console >= 0 || error_from_errno(err, "make %s", machine->console);
}

static pid_t run_helper(const struct machine *machine, const char *verb, int input, const int *fds,
                        size_t fd_count, struct error *err)
{
    const struct container *container = machine->backend_state;
    auto_free char *runtime_root = runtime_root_of(machine);
    auto_free char *agent = program_of_machine(PROGRAM_AGENT, machine->folder);
    auto_free char *memory_mb = xasprintf("%u", machine->resources.memory_mb);
    char loops[MACHINE_LAYERS_MAX + 1][NUMBER_SIZE];
    const char *argv[MACHINE_LAYERS_MAX + 9] = {
        static_helper && !machine->memory_restored ? static_helper : OWN_PROGRAM,
        HELPER_OPTION,
        verb,
        runtime_root,
        machine->id,
        agent,
        memory_mb};
    for (size_t i = 0; i <= container->record.layer_count; i++) {
        text_format(loops[i], NUMBER_SIZE, "%d",
                    i ? container->layers[i - 1]->number : (int)container->record.loop_number);
        argv[7 + i] = loops[i];
    }
    struct process_options options = {
        .input = input,
        .output = container->console,
        .errors = container->console,
        .fds = fds,
        .fd_count = fd_count,
        .directory = machine->folder,
        .own_session = true,
    };
    return process_start(argv, &options, err);
}

/* Unless `peer` is NULL, it gets a socket that is the helper's standard input. */
static pid_t start_helper(const struct machine *machine, const char *verb, int *peer,
                          struct error *err)
{
    int pair[2] = {-1, -1};
    if (peer && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0) {
        error_format_errno(err, "make a socket");
        return -1;
    }
    if (peer)
        *peer = pair[0];
    int fds[1 + CGROUP_DOORS_MAX] = {stream_listen(machine->channel, err)};
    size_t doors = 0;
    pid_t helper = -1;
    if (fds[0] >= 0 && cgroup_open_doors(machine->cgroup, fds + 1, &doors, err))
        helper = run_helper(machine, verb, pair[1], fds, 1 + doors, err);
    close_fd(&pair[1]);
    for (size_t i = 0; i <= doors; i++)
        close_fd(&fds[i]);
    return helper;
}

static bool await_helper(const struct machine *machine, pid_t helper, struct error *err)
{
    int status;
    int64_t timeout_ms = HELPER_TIMEOUT_MS;
    if (machine->memory_restored)
        timeout_ms += (int64_t)machine->resources.memory_mb * RESTORE_MS_PER_MB;
    if (!process_wait(helper, timeout_ms * time_scale(), &status)) {
        kill(helper, SIGKILL);
        process_wait(helper, TASK_FOREVER, &status);
        return error_set(err, ERROR_TIMEOUT, "the runtime took too long");
    }
    return status == 0 ||
           error_set(err, ERROR_INTERNAL, "the runtime ended with status %d", status);
}

static bool launch_directly(struct machine *machine, struct error *err)
{
    auto_close int peer = -1;
    pid_t pid, helper = start_helper(machine, "direct", &peer, err);
    if (helper < 0)
        return false;
    int64_t timeout_ms = HELPER_TIMEOUT_MS * time_scale();
    bool linked = stream_write(peer, filter.data, filter.len, timeout_ms, err) &&
                  stream_read(peer, &pid, sizeof pid, timeout_ms, err) &&
                  machine_set_process(machine, pid, err) && network_add_veth(machine->id, pid, err);
    close_fd(&peer);
    /* If the helper has failed, that is the cause of any failure above. */
    return await_helper(machine, helper, err) && linked;
}

static bool launch_with_runtime(struct machine *machine, struct error *err)
{
    const char *verb = machine->memory_restored ? "restore"
                       : is_gvisor(machine)     ? "gvisor"
                                                : "crun";
    auto_close int restorer = -1;
    pid_t helper = start_helper(machine, verb, machine->memory_restored ? &restorer : NULL, err);
    if (helper < 0)
        return false;
    /* Restored sockets need their link to be there. A helper that gets no answer fails. */
    bool linked = restorer < 0 || criu_connect(machine, restorer, err);
    close_fd(&restorer);
    if (!await_helper(machine, helper, linked ? err : NULL) || !linked)
        return false;

    auto_free char *pid_file = xasprintf("%s/" HELPER_PID_FILE, machine->folder);
    auto_free char *text = file_read(pid_file, NUMBER_SIZE, NULL, err);
    int64_t pid;
    if (!text || !text_to_int(text_trim(text), 2, INT_MAX, &pid))
        return error_set(err, ERROR_INTERNAL, "the runtime gave no pid");
    auto_free char *runtime_root = runtime_root_of(machine);
    return (machine->memory_restored || network_add_veth(machine->id, (pid_t)pid, err)) &&
           (is_gvisor(machine) ? gvisor_start(machine, runtime_root, (pid_t)pid, err)
                               : machine_set_process(machine, (pid_t)pid, err));
}

/* CRIU is told of the mounts that crun makes, so that starts whatever CRIU may save. */
static bool launch(struct machine *machine, struct error *err)
{
    bool direct = !is_gvisor(machine) && !machine->memory_restored && !criu_is_prepared(machine);
    return (direct ? launch_directly : launch_with_runtime)(machine, err);
}

static bool start(struct machine *machine, const struct machine_source *source, struct error *err)
{
    struct container *container = container_new(machine);
    container->record.layer_count = (uint32_t)source->layer_count;
    machine->memory_restored = source->checkpoint && criu_is_in(source->checkpoint);
    machine->sparse_disk = !settings()->reserve_disks;
    struct job job = {.machine = machine, .source = source};
    if (!(source->checkpoint ? load_record(source->checkpoint, &container->record, err)
                             : disk_create(container->disk, machine->resources.disk_mb, err)) ||
        !task_offload(lay_out_work, &job, err))
        return false;
    auto_close __attribute__((unused)) int until_mounted = job.disk.fd;
    container->record.loop_number = (uint32_t)job.disk.number;

    for (size_t i = 0; i < container->record.layer_count; i++) {
        auto_free char *layer = layer_path(machine->folder, i);
        container->layers[i] = loop_share(layer, err);
        if (!container->layers[i])
            return false;
    }
    return stored_save(machine->folder, "container", &container->record, STORED_VOLATILE, err) &&
           open_console(machine, container, err) && launch(machine, err);
}

static bool adopt(struct machine *machine, struct error *err)
{
    criu_await_dump(machine);
    return load_record(machine->folder, &container_new(machine)->record, err);
}

static void release(struct machine *machine)
{
    /* With no cgroup and no hooks of its own, this folder is all that the runtime has. */
    auto_free char *runtime_state = paths_in_home("node/runtime/%s", machine->id);
    files_remove(runtime_state);
    struct container *container = machine->backend_state;
    if (!container)
        return;
    for (size_t i = 0; i < MACHINE_LAYERS_MAX && container->layers[i]; i++)
        loop_unshare(container->layers[i]);
    close_fd(&container->console);
    free(container->disk);
    free(container);
}

static int open_on_disk(const struct machine *machine, const char *path, struct error *err)
{
    const struct container *container = machine->backend_state;
    return disk_open(container->disk, (int)container->record.loop_number, path, err);
}

static int open_changes(const struct machine *machine, struct error *err)
{
    return open_on_disk(machine, "upper", err);
}

/* A write that the host's disk has no room for is lost, so none is forced out without room. */
static bool check_room_to_flush(const struct machine *machine, struct error *err)
{
    struct cgroup_usage usage = {0};
    cgroup_measure(machine->cgroup, &usage, NULL);
    Cube__NodeSupply host = capacity_host_disk();
    return !(host.exhausted || (host.total_mb && host.free_mb < usage.dirty / MIB)) ||
           error_set(err, ERROR_NO_SPACE, "write out the sandbox's disk: %s", strerror(ENOSPC));
}

/* The kernel tells of lost writes once. The mark keeps a later checkpoint from passing as whole. */
static bool flush_work(void *argument, struct error *err)
{
    const struct job *job = argument;
    struct container *container = job->machine->backend_state;
    auto_free char *mark = xasprintf("%s/writes-lost", job->machine->folder);
    int loop_number = (int)container->record.loop_number;
    if (!container->writes_lost && !file_exists(mark) && !disk_is_damaged(loop_number)) {
        auto_close int disk = open_on_disk(job->machine, ".", err);
        if (disk < 0 || (disk_flush(container->disk, disk, err) && !disk_is_damaged(loop_number)))
            return disk >= 0;
    }
    container->writes_lost = true;
    mknod(mark, S_IFREG | 0600, 0);
    return error_set(err, ERROR_CORRUPT,
                     "some writes did not reach the host's disk, which was full or failing; "
                     "copy out the files that matter");
}

static bool copy_work(void *argument, struct error *err)
{
    struct job *job = argument;
    const struct container *container = job->machine->backend_state;
    auto_free char *copy = xasprintf("%s/disk", job->checkpoint);
    return flush_work(job, err) && files_copy(container->disk, copy, &job->size, err);
}

static bool seal_work(void *argument, struct error *err)
{
    struct job *job = argument;
    auto_free char *copy = xasprintf("%s/disk", job->checkpoint);
    return share_layers(job->machine->folder, job->checkpoint, job->record->layer_count, err) &&
           programs_hand_on(job->machine->folder, job->checkpoint, err) &&
           disk_checksum(copy, &job->record->disk_checksum, err) && file_sync(copy, err);
}

static bool proceed(struct machine *machine, struct error *err)
{
    return cgroup_freeze(machine->cgroup, false, err);
}

/* CRIU saves some states that it cannot restore, so memory is promised only once a copy has started
 * from it. That copy has no identity and no network, and ends at once. */
static bool prove_memory(const struct machine *machine, const char *folder, uint64_t *size,
                         struct error *err)
{
    uint64_t added = 0;
    struct machine_source source = {machine->backend, .checkpoint = folder};
    struct machine *copy = criu_seal(machine, folder, &added, err)
                               ? machine_create(&source, &machine->resources, err)
                               : NULL;
    machine_destroy_later(copy);
    *size += copy ? added : 0;
    return copy != NULL;
}

/* The processes are frozen only for the dump and the copy: most of the writing out comes before,
 * and the checksums and the syncs come after. */
static bool checkpoint(struct machine *machine, const struct checkpoint_request *request,
                       uint64_t *size, struct error *err)
{
    const struct container *container = machine->backend_state;
    Cube__StoredContainer record = CUBE__STORED_CONTAINER__INIT;
    record.layer_count = container->record.layer_count;
    struct job job = {.machine = machine, .checkpoint = request->folder, .record = &record};
    if (!check_room_to_flush(machine, err) || !task_offload(flush_work, &job, err))
        return false;
    struct error lack = {0};
    bool with_memory = !request->files_only && criu_is_prepared(machine);
    bool dumped = with_memory && criu_dump(machine, request->folder, &lack);
    if (with_memory && !dumped)
        criu_discard(request->folder);
    bool saved = cgroup_freeze(machine->cgroup, true, err) && task_offload(copy_work, &job, err) &&
                 (request->stay_stopped || proceed(machine, err)) &&
                 task_offload(seal_work, &job, err) &&
                 stored_save(request->folder, "container", &record, STORED_DURABLE, err);
    if (!saved) {
        proceed(machine, NULL);
        return false;
    }
    *size = job.size;
    if (with_memory && !(dumped && prove_memory(machine, request->folder, size, &lack))) {
        log_warn("the memory of machine %s is not saved: %s", machine->id, lack.message);
        criu_discard(request->folder);
    }
    return true;
}

static bool mount_folder(struct machine *machine, const Cube__NodeMount *mount, struct error *err)
{
    criu_forgo(machine);
    return helper_mount(machine, mount, err);
}

static bool mount_through_gofer(struct machine *machine, const Cube__NodeMount *mount,
                                struct error *err)
{
    struct container *container = machine->backend_state;
    size_t number = container->mount_count++;
    Cube__NodeMount outside = *mount;
    auto_free char *place = outside.guest_path = gvisor_mount_place(number);
    return helper_mount(machine, &outside, err) && gvisor_bind(machine, number, mount, err);
}

const struct backend backend_container = {
    .name = "container",
    .shares_kernel = true,
    .probe = probe,
    .setup = setup,
    .start = start,
    .adopt = adopt,
    .release = release,
    .checkpoint = checkpoint,
    .has_memory = criu_is_in,
    .proceed = proceed,
    .greet = greeting_give,
    .set_host_name = host_name_set,
    .mount = mount_folder,
    .open_changes = open_changes,
};

/* The sentry's own memory and threads count against the machine, and it does not survive a refusal
 * of either. */
const struct backend backend_gvisor = {
    .name = "gvisor",
    .shares_kernel = true,
    .lingers = true,
    .memory_overhead_mb = 128,
    .process_limit = 4096,
    .probe = probe_gvisor,
    .start = start,
    .adopt = adopt,
    .release = release,
    .checkpoint = checkpoint,
    .proceed = proceed,
    .mount = mount_through_gofer,
    .open_changes = open_changes,
};
