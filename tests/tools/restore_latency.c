/* usage: restore_latency cube CHECKPOINT | firecracker | agent
 * Starts a VMM on a snapshot, claims the agent and runs /bin/true, and prints the milliseconds to
 * the VMM's reply and to the command's result. No daemon takes part, and the guest has no network.
 *
 * It works in the current folder. cube-vmm must be beside this program. Firecracker's snapshot is
 * the files `state` and `memory`, with its vsock device on channel.sock. `agent` starts nothing: it
 * makes the same calls to a Firecracker guest that is already there. */
#include <signal.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "nodelet/microvm/vmm.h"

#define CHANNEL "channel.sock"
#define API "api.sock"

enum {
    TIMEOUT_MS = 120000,
    MESSAGE_MAX = 4096,
    ENTROPY_BYTES = 64,
};

static bool through_firecracker;

/* Firecracker does not say when it listens. */
static int connect_soon(const char *path, struct error *err)
{
    int64_t deadline = deadline_after(TIMEOUT_MS);
    int fd;
    while ((fd = stream_connect(path, TIMEOUT_MS, err)) < 0 && deadline_left(deadline) > 0)
        usleep(100 * (useconds_t)time_scale());
    return fd;
}

static bool converse(int fd, const char *request, const char *expected, struct error *err)
{
    char reply[MESSAGE_MAX] = "";
    return stream_write(fd, request, strlen(request), TIMEOUT_MS, err) &&
           stream_read_some(fd, reply, sizeof(reply) - 1, TIMEOUT_MS, err) >= 0 &&
           (text_after(reply, expected) ||
            error_set(err, ERROR_INTERNAL, "Firecracker answered \"%s\"", reply));
}

/* Returns the connection once the reply has come, or -1. */
static int call(const char *method, const void *request, struct error *err)
{
    char handshake[32];
    text_format(handshake, sizeof(handshake), "CONNECT %d\n", CHANNEL_VSOCK_PORT);
    Cube__ChannelOpen open = CUBE__CHANNEL_OPEN__INIT;
    auto_free uint8_t *body = message_pack(request, &open.body.len);
    open.method = (char *)method;
    open.body.data = body;
    auto_close int fd = stream_connect(CHANNEL, TIMEOUT_MS, err);
    bool answered = fd >= 0 && (!through_firecracker || converse(fd, handshake, "OK ", err)) &&
                    stream_write_message(fd, &open, TIMEOUT_MS, err) &&
                    channel_read_reply(fd, TIMEOUT_MS, err);
    return answered ? take_fd(&fd) : -1;
}

static bool claim(struct error *err)
{
    uint8_t entropy[ENTROPY_BYTES];
    char name[21];
    random_bytes(entropy, sizeof(entropy));
    random_id(name, sizeof(name));
    Cube__AgentClaim request = CUBE__AGENT_CLAIM__INIT;
    request.sandbox_id = request.hostname = request.access_token = name;
    request.default_user = "user";
    request.entropy = (ProtobufCBinaryData){.data = entropy, .len = sizeof(entropy)};
    request.wall_ns = clock_wall_ns();
    auto_close int fd = call("Claim", &request, err);
    return fd >= 0;
}

static bool run_true(struct error *err)
{
    Cube__AgentExec request = CUBE__AGENT_EXEC__INIT;
    request.argv = (char *[]){"/bin/true"};
    request.n_argv = 1;
    auto_close int fd = call("Exec", &request, err);
    if (fd < 0)
        return false;
    auto_message Cube__AgentExecEvent *event =
        stream_read_message(fd, &cube__agent_exec_event__descriptor, MESSAGE_MAX, TIMEOUT_MS, err);
    return event && ((event->ended && event->status == 0) ||
                     error_set(err, ERROR_INTERNAL, "the command failed"));
}

static bool start_firecracker(pid_t *pid, struct error *err)
{
    static const char body[] = "{\"snapshot_path\":\"state\",\"resume_vm\":true,\"mem_backend\":"
                               "{\"backend_type\":\"File\",\"backend_path\":\"memory\"}}";
    auto_free char *request = xasprintf(
        "PUT /snapshot/load HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    *pid = process_start(ARGV("firecracker", "--api-sock", API, "--level", "Off"), NULL, err);
    auto_close int api = *pid < 0 ? -1 : connect_soon(API, err);
    return api >= 0 && converse(api, request, "HTTP/1.1 204", err);
}

/* What is not the VMM's work: the checkpoint's record, and its files in the current folder. */
static Cube__MicrovmRecord *lay_out(const char *checkpoint, struct machine *machine,
                                    struct error *err)
{
    auto_message Cube__MicrovmRecord *record = record_load(checkpoint, err);
    if (!record || !record_link(record, checkpoint, ".", err))
        return NULL;
    auto_message Cube__VmmState *state =
        message_unpack(&cube__vmm_state__descriptor, record->state.data, record->state.len);
    machine->resources.cpus = state ? (uint32_t)state->n_vcpus : 0;
    machine->resources.memory_mb = state ? state->memory_mb : 0;
    return take_pointer(&record);
}

static bool measure(int argc, char **argv, struct machine *machine, struct error *err)
{
    bool ours = argc == 3 && text_equal(argv[1], "cube");
    bool theirs = argc == 2 && text_equal(argv[1], "firecracker");
    if (!ours && !theirs && !(argc == 2 && text_equal(argv[1], "agent")))
        return error_set(err, ERROR_INVALID, "give cube CHECKPOINT, firecracker or agent");
    through_firecracker = !ours;
    auto_message Cube__MicrovmRecord *record = ours ? lay_out(argv[2], machine, err) : NULL;
    if (ours && !record)
        return false;

    int64_t began = clock_monotonic_ns();
    if ((ours && !vmm_start(machine, record, false, err)) ||
        (theirs && !start_firecracker(&machine->pid, err)))
        return false;
    int64_t restored = clock_monotonic_ns();
    if (!claim(err) || !run_true(err))
        return false;
    printf("%.3f %.3f\n", (double)(restored - began) / 1e6,
           (double)(clock_monotonic_ns() - began) / 1e6);
    return true;
}

int main(int argc, char **argv)
{
    struct machine machine = {.folder = ".", .channel = CHANNEL, .console = "console.log"};
    struct error err;
    bool measured = measure(argc, argv, &machine, &err);
    if (machine.pid > 0 && kill(machine.pid, SIGKILL) == 0)
        process_wait(machine.pid, TASK_FOREVER, NULL);
    if (!measured)
        fprintf(stderr, "restore_latency: %s\n", err.message);
    return !measured;
}
