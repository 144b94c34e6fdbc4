/* usage: switch-fill COUNT
 * Gives the switch of $CUBE_HOME that many taps, cb-fillN, each bound to a policy of its own. The
 * taps are the caller's to remove. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "common/base/text.h"
#include "common/loop/task.h"
#include "common/rpc/client.h"
#include "proto/network.pb-c.h"

enum {
    RANGES = 16
};

static bool add_port(struct rpc_client *client, unsigned number, struct error *err)
{
    char machine[12], ranges[RANGES][20], *allow[RANGES], *deny[] = {"0.0.0.0/0"};
    text_format(machine, sizeof(machine), "fill%u", number);
    struct ifreq tap = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    text_format(tap.ifr_name, sizeof(tap.ifr_name), "cb-%s", machine);
    auto_close int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &tap) < 0 || ioctl(fd, TUNSETPERSIST, 1) < 0)
        return error_from_errno(err, "make %s", tap.ifr_name);

    Cube__SwitchAttach attach = CUBE__SWITCH_ATTACH__INIT;
    attach.machine_id = machine;
    attach.tap = tap.ifr_name;
    for (unsigned i = 0; i < RANGES; i++) {
        text_format(ranges[i], sizeof(ranges[i]), "%u.%u.%u.0/24", 11 + i, number / 256 % 256,
                    number % 256);
        allow[i] = ranges[i];
    }
    Cube__NetworkPolicy policy = CUBE__NETWORK_POLICY__INIT;
    policy.allow = allow;
    policy.n_allow = RANGES;
    policy.deny = deny;
    policy.n_deny = ARRAY_SIZE(deny);
    Cube__SwitchBind bind = CUBE__SWITCH_BIND__INIT;
    bind.machine_id = bind.sandbox_id = machine;
    bind.policy = &policy;
    return rpc_call(client, &cube__switch__descriptor, "Attach", &attach, NULL, NULL, err) &&
           rpc_call(client, &cube__switch__descriptor, "Bind", &bind, NULL, NULL, err);
}

static void fill(void *count)
{
    struct error err;
    auto_free char *url = rpc_local_url("vswitch");
    struct rpc_client *client = rpc_client_new(url, "the switch", &err);
    bool ok = client != NULL;
    for (unsigned i = 0; ok && i < *(int64_t *)count; i++)
        ok = add_port(client, i, &err);
    if (!ok)
        fprintf(stderr, "switch-fill: %s\n", err.message);
    _exit(!ok);
}

int main(int argc, char **argv)
{
    int64_t count;
    if (argc != 2 || !text_to_int(argv[1], 1, 16000, &count)) {
        fputs("usage: switch-fill COUNT\n", stderr);
        return 2;
    }
    task_run(fill, &count);
}
