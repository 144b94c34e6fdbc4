#include "nodelet/embedded/uplink.h"

#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "nodelet/network/provider.h"
#include "proto/user_switch.pb-c.h"

enum {
    START_TIMEOUT_MS = 30000,
    STATUS_SIZE_MAX = 1 << 20,
    FRAMES_BUFFER = 4 << 20,
};

static const struct options *asked;
static Cube__SwitchStatus *status;

/* The rest may hold secrets, which the stack's process would inherit. The caller frees the array.
 */
static const char **switch_environment(void)
{
    static const char *const wanted[] = {
        "CUBE_HOME=", "CUBE_LOG=", "CUBE_TIME_SCALE=", "CUBE_NETWORK_",
        "SSL_CERT_",  "ASAN_",     "UBSAN_",           ROOTLESS_VARIABLE,
    };
    const char **kept = NULL;
    size_t count = 0;
    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
            if (text_after(*entry, wanted[i]))
                array_append(kept, count, *entry);
    array_append(kept, count, NULL);
    return kept;
}

/* The connection stays open, and with it the switch, for as long as this process lives. */
static bool start_switch(pid_t pid, int frames, struct error *err)
{
    Cube__NetworkPolicy policy = CUBE__NETWORK_POLICY__INIT;
    policy.no_internet = !asked->internet;
    policy.allow = asked->allowed;
    policy.n_allow = asked->allowed_count;
    policy.placeholders = asked->placeholders;
    policy.n_placeholders = asked->secret_count;
    Cube__UserSwitchStart request = CUBE__USER_SWITCH_START__INIT;
    request.policy = &policy;
    request.secrets = asked->secrets;
    request.n_secrets = asked->secret_count;
    request.pid = (uint32_t)pid;

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "connect to the switch");
    auto_free char *program = paths_program("cube-vswitch");
    auto_free const char **environment = switch_environment();
    const struct process_options options = {
        .errors = STDERR_FILENO,
        .fds = (int[]){pair[1], frames},
        .fd_count = pid ? 1 : 2,
        .environment = environment,
    };
    pid_t started = process_start(ARGV(program, "--user-mode"), &options, err);
    close(pair[1]);
    int64_t timeout_ms = START_TIMEOUT_MS * time_scale();
    if (started < 0 || !stream_write_message(pair[0], &request, timeout_ms, err) ||
        !(status = stream_read_message(pair[0], &cube__switch_status__descriptor, STATUS_SIZE_MAX,
                                       timeout_ms, err)))
        return error_prefix(err, "start the network");
    return text_empty(status->failure) ||
           error_set(err, ERROR_INVALID, "start the network: %s", status->failure);
}

/* We keep the switch's end too, so that the VMM never reads the end of its tap. */
static bool add_tap(const char *machine_id, int *fd, struct error *err)
{
    (void)machine_id;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "make the guest's link");
    for (size_t i = 0; i < ARRAY_SIZE(pair); i++)
        setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){FRAMES_BUFFER}, sizeof(int));
    *fd = pair[0];
    return start_switch(0, pair[1], err);
}

static bool add_veth(const char *machine_id, pid_t pid, struct error *err)
{
    (void)machine_id;
    return start_switch(pid, -1, err);
}

static const char *authority(void)
{
    return status ? status->ca_pem : NULL;
}

void uplink_offer(const struct options *options)
{
    static const struct network_provider provider = {add_tap, add_veth, .authority = authority};
    asked = options;
    if (options->internet || options->allowed_count > 0)
        network_provide(&provider);
}
