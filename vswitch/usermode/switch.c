#include "vswitch/usermode/switch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/confine.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "common/net/guest.h"
#include "common/net/settings.h"
#include "proto/user_switch.pb-c.h"
#include "vswitch/dns/forwarder.h"
#include "vswitch/dns/message.h"
#include "vswitch/egress/credentials.h"
#include "vswitch/egress/datagram.h"
#include "vswitch/egress/proxy.h"
#include "vswitch/egress/trust.h"
#include "vswitch/host/perimeter.h"
#include "vswitch/usermode/stack.h"

enum {
    CONTROL_FD = 3,
    FRAMES_FD = 4,
    START_SIZE_MAX = 4 << 20,
    DESTINATIONS_MAX = 1024,
    DESTINATION_IDLE_MS = 120000,
};

/* One socket from the stack. */
struct arrival {
    struct datagram_door door;
    struct flow_key key;
};

static struct port port = {.references = 1, .user_mode = true};
static int stack = -1;
static unsigned destinations;

/* As the eBPF program decides it. */
static bool is_lookup(const struct flow_key *key)
{
    uint32_t address = ntohl(key->remote);
    return key->remote_port == htons(DNS_PORT) &&
           (address == GUEST_GATEWAY ||
            (port.policy->domain_count > 0 && boundary_judge(perimeter(), address).allowed &&
             !policy_judge(port.policy, perimeter(), address, NULL).allowed));
}

static void serve_connection(void *argument)
{
    auto_free struct arrival *arrival = argument;
    auto_close int fd = arrival->door.fd;
    if (is_lookup(&arrival->key))
        forwarder_serve_stream(&port, fd);
    else
        proxy_serve(&port, &arrival->key, clock_monotonic_ns(), fd);
}

static void serve_destination(void *argument)
{
    static uint8_t data[UINT16_MAX];
    auto_free struct arrival *arrival = argument;
    auto_close int fd = arrival->door.fd;
    while (task_wait_fd(fd, EV_READ, DESTINATION_IDLE_MS * time_scale()) ||
           arrival->door.sessions > 0) {
        struct sockaddr_in peer = {0};
        ssize_t size = recvfrom(fd, data, sizeof(data), 0, (struct sockaddr *)&peer,
                                &(socklen_t){sizeof(peer)});
        if (size < 0)
            continue;
        arrival->key.local_port = peer.sin_port;
        if (is_lookup(&arrival->key))
            forwarder_take_datagram(&port, fd, &peer, data, (size_t)size);
        else
            datagram_carry(&port, &arrival->key, 0, &arrival->door, &peer, data, (size_t)size);
    }
    destinations--;
}

/* The stack may have been taken over, which lets it name any destination, as the guest can. */
static void take_sockets(void *unused)
{
    (void)unused;
    struct error err;
    for (;;) {
        struct arrival arrival = {0};
        size_t count = 1;
        if (!stream_read_fds(stack, &arrival.key, sizeof(arrival.key), &arrival.door.fd, &count,
                             TASK_FOREVER, &err))
            break;
        if (count == 0)
            continue;
        if (arrival.key.protocol == IPPROTO_TCP) {
            task_start(serve_connection, xmemdup(&arrival, sizeof(arrival)));
        } else if (arrival.key.protocol == IPPROTO_UDP && destinations < DESTINATIONS_MAX) {
            destinations++;
            task_start(serve_destination, xmemdup(&arrival, sizeof(arrival)));
        } else {
            close(arrival.door.fd);
        }
    }
    log_error("the network stack has ended: %s", err.message);
}

/* Two first runs must not each make an authority. */
static bool load_authority(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch");
    if (!folder_make(folder, 0700, err))
        return false;
    auto_close int lock = open(folder, O_RDONLY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_from_errno(err, "lock %s", folder);
    return trust_start(err);
}

static bool check_ranges(const struct policy *policy, struct error *err)
{
    char text[RANGE_TEXT_SIZE];
    for (size_t i = 0; i < policy->allow_count; i++)
        if (boundary_reserved(policy->allow[i]))
            return error_set(err, ERROR_INVALID, "%s is reserved and cannot be allowed",
                             range_format(policy->allow[i], text));
    return true;
}

static bool start(const Cube__UserSwitchStart *request, struct error *err)
{
    auto_free char *config = paths_in_home("cubicle.conf");
    if (!stack_connect(stack, (pid_t)request->pid, err) || !config_load(config, err) ||
        !network_settings_load(err) || !(port.policy = policy_new(request->policy, err)) ||
        !check_ranges(port.policy, err) ||
        !perimeter_start_user_mode(port.policy->allow, port.policy->allow_count, err))
        return false;
    port.connection_limit = (unsigned)network_settings()->connections;
    if (network_settings()->bandwidth)
        return error_set(err, ERROR_UNSUPPORTED,
                         "[network] bandwidth cannot be enforced in user mode; unset it");
    credentials_hold(request->secrets, request->n_secrets);
    if ((request->n_secrets > 0 && !load_authority(err)) || !confine_user(err))
        return false;
    task_start(take_sockets, NULL);
    return true;
}

static void serve(void *unused)
{
    (void)unused;
    struct error err;
    auto_message Cube__UserSwitchStart *request = stream_read_message(
        CONTROL_FD, &cube__user_switch_start__descriptor, START_SIZE_MAX, TASK_FOREVER, &err);
    Cube__SwitchStatus status = CUBE__SWITCH_STATUS__INIT;
    if (!request || !start(request, &err))
        status.failure = err.message;
    else if (trust_authority_pem())
        status.ca_pem = (char *)trust_authority_pem();
    if (stream_write_message(CONTROL_FD, &status, TASK_FOREVER, NULL))
        task_wait_fd(CONTROL_FD, EV_READ, TASK_FOREVER);
}

int user_switch_main(void)
{
    log_init("cube-vswitch");
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Before any secret is in this process's memory. */
    struct error err;
    stack = stack_start(FRAMES_FD, &err);
    if (stack < 0) {
        log_error("%s", err.message);
        return 1;
    }
    task_run(serve, NULL);
    return 0;
}
