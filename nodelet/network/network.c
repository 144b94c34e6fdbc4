#include "nodelet/network/network.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "common/rpc/client.h"
#include "nodelet/network/provider.h"

static struct rpc_client *vswitch;
static Cube__SwitchStatus *status; /* NULL until the switch has answered */

static bool call(const char *method, const void *request, void *reply, struct error *err)
{
    /* The switch's calls are safe to repeat, so it need not remember their replies. */
    const struct rpc_options options = {.read_only = true};
    return rpc_call(vswitch, &cube__switch__descriptor, method, request, reply, &options, err);
}

static void report_failure(const char *failure)
{
    static bool reported;
    if (!reported)
        log_error("sandboxes have no network: %s", failure);
    reported = true;
}

static bool switch_installed(void)
{
    auto_free char *program = paths_program("cube-vswitch");
    if (file_exists(program))
        return true;
    report_failure("cube-vswitch is not installed");
    return false;
}

static bool learn_status(struct error *err)
{
    Cube__Empty request = CUBE__EMPTY__INIT;
    auto_message Cube__SwitchStatus *reply = NULL;
    if (status)
        return true;
    if (!call("Status", &request, &reply, err))
        return false;
    if (!status)
        status = take_pointer(&reply);
    return true;
}

static bool attach(const Cube__SwitchAttach *request, bool *working, struct error *err)
{
    auto_message Cube__SwitchAttached *reply = NULL;
    if (!learn_status(err) || !call("Attach", request, &reply, err))
        return error_prefix(err, "connect the machine to the switch");
    *working = text_empty(reply->failure);
    if (!*working)
        report_failure(reply->failure);
    return true;
}

struct tap {
    int fd;
    struct ifreq request;
};

/* Off the loop, since it waits for the kernel's one lock on all links. */
static bool open_tap(void *argument, struct error *err)
{
    struct tap *tap = argument;
    auto_close int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &tap->request) < 0)
        return error_from_errno(err, "make the tap %s", tap->request.ifr_name);
    tap->fd = take_fd(&fd);
    return true;
}

static bool add_tap(const char *machine_id, int *fd, struct error *err)
{
    if (!switch_installed())
        return true;
    struct tap tap = {.request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    text_format(tap.request.ifr_name, IFNAMSIZ, "cb-%s", machine_id);
    if (!task_offload(open_tap, &tap, err))
        return false;
    auto_close int opened = tap.fd;

    Cube__SwitchAttach request = CUBE__SWITCH_ATTACH__INIT;
    request.machine_id = (char *)machine_id;
    request.tap = tap.request.ifr_name;
    bool working;
    if (!attach(&request, &working, err))
        return false;
    /* A tap that stays down is still handed over: a snapshot's devices do not depend on it. */
    *fd = take_fd(&opened);
    return true;
}

static bool add_veth(const char *machine_id, pid_t pid, struct error *err)
{
    Cube__SwitchAttach request = CUBE__SWITCH_ATTACH__INIT;
    request.machine_id = (char *)machine_id;
    request.pid = (uint32_t)pid;
    bool working;
    return !switch_installed() || attach(&request, &working, err);
}

bool network_bind(const char *machine_id, const char *sandbox_id, const char *team,
                  const Cube__NetworkPolicy *policy, struct error *err)
{
    Cube__SwitchBind request = CUBE__SWITCH_BIND__INIT;
    request.machine_id = (char *)machine_id;
    request.sandbox_id = (char *)sandbox_id;
    request.team = (char *)team;
    request.policy = (Cube__NetworkPolicy *)policy;
    return !switch_installed() || (learn_status(err) && call("Bind", &request, NULL, err));
}

static void release(void *argument)
{
    auto_free char *machine_id = argument;
    Cube__SwitchMachine request = CUBE__SWITCH_MACHINE__INIT;
    request.machine_id = machine_id;
    /* If this fails, the switch finds for itself that the link has gone. */
    call("Release", &request, NULL, NULL);
}

static void release_later(const char *machine_id)
{
    if (vswitch && rpc_client_connected(vswitch))
        task_start(release, xstrdup(machine_id));
}

static const char *authority(void)
{
    return status ? status->ca_pem : NULL;
}

static bool serve_log(struct rpc_call *rpc, const void *request, void *context, struct error *err)
{
    (void)context;
    auto_message Cube__NetworkLog *reply = NULL;
    return call("Log", request, &reply, err) && rpc_reply(rpc, reply);
}

static bool serve_explain(struct rpc_call *rpc, const void *request, void *context,
                          struct error *err)
{
    (void)context;
    auto_message Cube__NetworkExplanation *reply = NULL;
    return call("Explain", request, &reply, err) && rpc_reply(rpc, reply);
}

bool network_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {{"Log", serve_log}, {"Explain", serve_explain}};
    auto_free char *url = rpc_local_url("vswitch");
    vswitch = rpc_client_new(url, "the switch", err);
    if (!vswitch)
        return false;
    static const struct network_provider provider = {add_tap, add_veth, release_later, authority};
    network_provide(&provider);
    rpc_server_add(server, &cube__network__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
