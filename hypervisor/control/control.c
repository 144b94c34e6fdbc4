#include "hypervisor/control/control.h"

#include <malloc.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/loop/loop.h"
#include "common/loop/stream.h"
#include "hypervisor/disk/layer.h"
#include "hypervisor/jail/jail.h"
#include "hypervisor/machine/snapshot.h"
#include "hypervisor/machine/working_set.h"

enum {
    START_SIZE_MAX = 16 << 20,
    REQUEST_SIZE_MAX = 4096,
    TIMEOUT_MS = 60000,
};

static struct machine machine;

static int64_t timeout(void)
{
    return TIMEOUT_MS * time_scale();
}

static void send_reply(int connection, Cube__VmmReply *reply, const struct error *failure)
{
    if (failure) {
        reply->code = failure->code;
        reply->message = (char *)failure->message;
    }
    /* If the caller has gone, its successor asks again. */
    (void)stream_write_message(connection, reply, timeout(), NULL);
}

static Cube__VmmSaved *save(int connection, const Cube__VmmSave *request, struct error *err)
{
    int fds[2] = {-1, -1};
    size_t count = ARRAY_SIZE(fds);
    char byte;
    if (!stream_read_fds(connection, &byte, 1, fds, &count, timeout(), err))
        return NULL;
    auto_close int disk_top = fds[0];
    auto_close int memory_layer = fds[1];
    if (count != (request->files_only ? 1 : 2)) {
        error_format(err, ERROR_INVALID, "a save came with %zu files", count);
        return NULL;
    }
    bool was_running = machine.running;
    machine_stop(&machine);
    Cube__VmmSaved *saved = snapshot_save(&machine, request, take_fd(&disk_top), memory_layer, err);
    if (was_running && !(saved && request->stay_stopped))
        machine_run(&machine);
    return saved;
}

static Cube__VmmWorkingSet *take_working_set(struct error *err)
{
    bool was_running = machine.running;
    machine_stop(&machine);
    Cube__VmmWorkingSet *set = working_set_take(&machine, err);
    if (was_running)
        machine_run(&machine);
    return set;
}

static bool reopen(int connection, struct error *err)
{
    int fd;
    size_t count = 1;
    if (!stream_read_fds(connection, &(char){0}, 1, &fd, &count, timeout(), err))
        return false;
    if (count == 1)
        disk_reopen(machine.disk, fd);
    return count == 1 || error_set(err, ERROR_INVALID, "no layer came with the request");
}

static bool handle(int connection, const Cube__VmmRequest *request, Cube__VmmReply *reply,
                   struct error *err)
{
    switch (request->action_case) {
    case CUBE__VMM_REQUEST__ACTION_SAVE:
        reply->saved = save(connection, request->save, err);
        return reply->saved != NULL;
    case CUBE__VMM_REQUEST__ACTION_PROCEED:
        machine_run(&machine);
        return true;
    case CUBE__VMM_REQUEST__ACTION_WORKING_SET:
        reply->working_set = take_working_set(err);
        return reply->working_set != NULL;
    case CUBE__VMM_REQUEST__ACTION_REOPEN:
        return reopen(connection, err);
    case CUBE__VMM_REQUEST__ACTION_DISK_LAYERS:
        reply->saved = snapshot_list_disk(&machine);
        return true;
    default:
        return error_set(err, ERROR_UNSUPPORTED, "this VMM does not know the request");
    }
}

/* One at a time, so that a save left by a caller who died ends before the next caller's request. */
static void serve(int fd, void *mutex)
{
    auto_close int connection = fd;
    task_mutex_hold(mutex);
    struct error err;
    auto_message Cube__VmmRequest *request = stream_read_message(
        connection, &cube__vmm_request__descriptor, REQUEST_SIZE_MAX, timeout(), &err);
    Cube__VmmReply reply = CUBE__VMM_REPLY__INIT;
    bool done = request && handle(connection, request, &reply, &err);
    send_reply(connection, &reply, done ? NULL : &err);
    message_free(reply.saved);
    message_free(reply.working_set);
}

static uint64_t largest_file(const Cube__VmmStart *request, uint64_t disk_size)
{
    uint64_t disk_layer = layer_file_size_max(disk_size ?: DISK_SIZE_MAX);
    return MAX(disk_layer, request->memory_mb * MIB);
}

static bool start(int connection, struct error *err)
{
    static struct task_mutex one_request;
    int kvm = kvm_open(err);
    if (kvm < 0 || !jail_enter(err))
        return false;
    loop_base();
    auto_message Cube__VmmStart *request = stream_read_message(
        connection, &cube__vmm_start__descriptor, START_SIZE_MAX, timeout(), err);
    if (!request || !jail_narrow(largest_file(request, request->disk_mb * MIB), err) ||
        !machine_build(&machine, kvm, request, err) ||
        !jail_lock(largest_file(request, disk_size(machine.disk)), err))
        return false;
    stream_serve(request->control, serve, &one_request);
    return true;
}

void control_run(int connection, struct error *err)
{
    bool started = start(connection, err);
    Cube__VmmReply reply = CUBE__VMM_REPLY__INIT;
    send_reply(connection, &reply, started ? NULL : err);
    close(connection);
    if (!started)
        return;
    machine_run(&machine);
    malloc_trim(0); /* the start request and the saved state */
    loop_run();
    error_format(err, ERROR_INTERNAL, "the event loop ended");
}
