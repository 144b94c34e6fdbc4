#include "nodelet/microvm/vmm.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/channel/untrusted.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/microvm/boot.h"
#include "nodelet/network/network.h"

enum {
    FIRST_FD = 3,
    REPLY_SIZE_MAX = 8 << 20,
    START_TIMEOUT_MS = 30000,
    /* A save may have all of a large guest's memory to write, and a merge its whole disk. */
    WORK_TIMEOUT_MS = 600000,
};

/* A VmmStart with what it points to. */
struct launch {
    Cube__VmmStart start;
    struct fd_list inherited;
    int32_t *numbers[FILE_KIND_COUNT];
    Cube__VmmLayer disk_top, *memory_layers;
};

bool fd_list_add(struct fd_list *list, int fd, int32_t *number)
{
    if (fd < 0)
        return false;
    if (number)
        *number = FIRST_FD + (int32_t)list->count;
    array_append(list->fds, list->count, fd);
    return true;
}

void fd_list_close(struct fd_list *list)
{
    while (list->count > 0)
        close(list->fds[--list->count]);
    free(take_pointer(&list->fds));
}

static void launch_free(struct launch *launch)
{
    fd_list_close(&launch->inherited);
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++)
        free(launch->numbers[kind]);
    free(launch->memory_layers);
    free(launch->start.memory_layers);
}

static char *control_path(const struct machine *machine)
{
    return xasprintf("%s/vmm.sock", machine->folder);
}

static bool add_files(struct launch *launch, const char *folder, const Cube__MicrovmRecord *record,
                      struct error *err)
{
    Cube__VmmStart *start = &launch->start;
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
        struct file_list list = record_list(record, kind);
        launch->numbers[kind] = xcalloc(list.count + 1, sizeof(int32_t));
        for (size_t i = 0; i < list.count; i++) {
            if (!fd_list_add(&launch->inherited, record_open(folder, kind, list.files[i]->id, err),
                             &launch->numbers[kind][i]))
                return false;
        }
    }
    start->images = launch->numbers[FILE_IMAGE];
    start->n_images = record->n_images;
    start->disk_layers = launch->numbers[FILE_DISK];
    start->n_disk_layers = record->n_disk;
    launch->memory_layers = xcalloc(record->n_memory + 1, sizeof(Cube__VmmLayer));
    for (size_t i = 0; i < record->n_memory; i++) {
        Cube__VmmLayer *layer = &launch->memory_layers[i];
        cube__vmm_layer__init(layer);
        layer->id = record->memory[i]->id;
        layer->fd = launch->numbers[FILE_MEMORY][i];
        array_append(start->memory_layers, start->n_memory_layers, layer);
    }
    start->disk_top = &launch->disk_top;
    start->disk_top->id = record_random_id();
    return fd_list_add(&launch->inherited,
                       record_create(folder, FILE_DISK, start->disk_top->id, err),
                       &start->disk_top->fd);
}

static bool add_links(struct launch *launch, const struct machine *machine, struct error *err)
{
    auto_free char *control = control_path(machine);
    int tap;
    if (!fd_list_add(&launch->inherited, stream_listen(control, err), &launch->start.control) ||
        !fd_list_add(&launch->inherited, stream_listen(machine->channel, err),
                     &launch->start.vsock) ||
        !network_add_tap(machine->id, &tap, err))
        return false;
    fd_list_add(&launch->inherited, tap, &launch->start.tap); /* a host may have no network */
    return true;
}

/* The VMM waits for its VmmStart, so all of the guest's memory is charged to the cgroup. If we die
 * first, it sees the connection close and exits. */
static bool spawn(struct machine *machine, struct launch *launch, struct error *err)
{
    auto_free char *program = paths_program("cube-vmm");
    auto_free char *scale = xasprintf("CUBE_TIME_SCALE=%ld", time_scale());
    auto_close int console =
        open(machine->console, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (console < 0)
        return error_from_errno(err, "create %s", machine->console);
    const struct process_options options = {
        .output = console,
        .errors = console,
        .fds = launch->inherited.fds,
        .fd_count = launch->inherited.count,
        .environment = ARGV(scale, rootless_environment()),
        .directory = machine->folder,
        .own_session = true,
        .own_pids = true,
    };
    pid_t pid = process_start(ARGV(program, "run"), &options, err);
    fd_list_close(&launch->inherited);
    return pid >= 0 && machine_set_process(machine, pid, err) &&
           cgroup_enter(machine->cgroup, pid, err);
}

static Cube__VmmReply *read_reply(int connection, int64_t timeout_ms, struct error *err)
{
    auto_message Cube__VmmReply *reply =
        untrusted_read(connection, &cube__vmm_reply__descriptor, REPLY_SIZE_MAX, timeout_ms, err);
    if (!reply) {
        error_format_prefix(err, "wait for the VMM");
        return NULL;
    }
    if (reply->code == ERROR_NONE)
        return take_pointer(&reply);
    auto_free char *text =
        text_to_utf8(reply->message, strnlen(reply->message, ERROR_MESSAGE_MAX / 2));
    error_format(err, untrusted_code(reply->code), "%s", text);
    return NULL;
}

bool vmm_start(struct machine *machine, const Cube__MicrovmRecord *record, bool rehearsal,
               struct error *err)
{
    auto_cleanup(launch_free) struct launch launch = {
        .start = CUBE__VMM_START__INIT,
        .disk_top = CUBE__VMM_LAYER__INIT,
    };
    Cube__VmmStart *start = &launch.start;
    start->cpus = machine->resources.cpus;
    start->memory_mb = machine->resources.memory_mb;
    start->disk_mb = machine->resources.disk_mb;
    start->state = record->state;
    start->working_set = rehearsal ? NULL : record->working_set;
    start->rehearsal = rehearsal;

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_from_errno(err, "connect to the VMM");
    auto_close int connection = pair[0];
    fd_list_add(&launch.inherited, pair[1], NULL);

    auto_free char *command_line = boot_command_line(record->n_images);
    if (record->state.len == 0) {
        start->command_line = command_line;
        if (!fd_list_add(&launch.inherited, boot_open_kernel(machine->folder, err),
                         &start->kernel) ||
            !fd_list_add(&launch.inherited, boot_make_initrd(machine->folder, err), &start->initrd))
            return false;
    }
    if (!add_files(&launch, machine->folder, record, err) || !add_links(&launch, machine, err) ||
        !spawn(machine, &launch, err))
        return false;
    /* If this fails the VMM has gone, and has left its reason to be read. */
    int64_t timeout = START_TIMEOUT_MS * time_scale();
    (void)stream_write_message(connection, start, timeout, NULL);
    auto_message Cube__VmmReply *reply = read_reply(connection, timeout, err);
    return reply != NULL;
}

Cube__VmmReply *vmm_call(const struct machine *machine, const Cube__VmmRequest *request,
                         const int *fds, size_t fd_count, struct error *err)
{
    auto_free char *path = control_path(machine);
    int64_t timeout = WORK_TIMEOUT_MS * time_scale();
    auto_close int connection = stream_connect_untrusted(path, timeout, err);
    if (connection < 0 || !stream_write_message(connection, request, timeout, err) ||
        (fd_count > 0 && !stream_write_fds(connection, "", 1, fds, fd_count, timeout, err))) {
        error_format_prefix(err, "reach the VMM");
        return NULL;
    }
    return read_reply(connection, timeout, err);
}

bool vmm_run_tool(const char *command, const char *argument, const int *fds, size_t fd_count,
                  struct error *err)
{
    auto_free char *program = paths_program("cube-vmm");
    const struct process_options options = {
        .fds = fds,
        .fd_count = fd_count,
        .environment = ARGV(rootless_environment()),
        .directory = paths_home(),
        .own_pids = true,
    };
    return process_run(ARGV(program, command, argument), &options, WORK_TIMEOUT_MS * time_scale(),
                       NULL, err);
}
