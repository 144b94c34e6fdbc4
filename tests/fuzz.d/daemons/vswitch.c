/* The switch, with no links, no listeners and no eBPF programs. Its maps take anything and hold
 * nothing, and every name has one address. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "common/loop/daemon.h"
#include "proto/secret.pb-c.h"
#include "tests/fuzz.d/daemon/rig.h"
#include "vswitch/audit/audit.h"
#include "vswitch/audit/journal.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/dns/forwarder.h"
#include "vswitch/dns/resolver.h"
#include "vswitch/egress/datagram.h"
#include "vswitch/egress/proxy.h"
#include "vswitch/root/client.h"

REPLACE_WITH(audit_start, true);
REPLACE_WITH(daemon_leave_root, true);
REPLACE_WITH(forwarder_start, true);
REPLACE_WITH(proxy_start, true);
REPLACE_WITH(datagram_start, true);
REPLACE_WITH(root_connect_link, true);
REPLACE_WITH(link_exists, true);
REPLACE_WITH(bpf_map_update_elem, 0);
REPLACE_WITH(ring_buffer__consume, 0);

static bool load(void (*on_loss)(void), struct error *err)
{
    (void)on_loss, (void)err;
    datapath = (struct datapath){.state = xnew(struct switch_state),
                                 .ports = xcalloc(SLOT_COUNT, sizeof(struct port_state))};
    return true;
}
REPLACE(root_start, load);

static size_t resolve(const char *name, uint32_t *addresses, size_t room, struct error *err)
{
    (void)name, (void)room, (void)err;
    return address_parse("203.0.113.1", addresses);
}
REPLACE(resolver_find, resolve);

static void prepare(void)
{
    Cube__NetworkRecord record = CUBE__NETWORK_RECORD__INIT;
    record.protocol = "tcp";
    for (int64_t i = 0; i < 3; i++) {
        record.time_ms = i % 2;
        require(journal_append("a", "b", &record));
    }
}

#define SANDBOX "team=a sandbox_id=b "
#define BIND "Switch/Bind machine_id=a " SANDBOX

static void seed(void)
{
    rig_steps("Switch/Status", "Switch/Attach machine_id=a pid=1",
              BIND "policy{allow=*.web.test allow=web.test allow=192.0.2.0/24 deny=0.0.0.0/0 "
                   "rules{domain=web.test headers{name=a value{text=b}}} "
                   "placeholders{secret=a domains=web.test}}",
              "Switch/Explain " SANDBOX "host=web.test port=443",
              "Switch/Explain " SANDBOX "host=192.0.2.1 port=53",
              "Switch/Explain " SANDBOX "host=::1",
              BIND "policy{proxy{address=web.test:1080 username=a password{text=b}} connections=1}",
              "Switch/Explain " SANDBOX "host=web.test port=443", "wait 2",
              "Switch/Log " SANDBOX "limit=9", "Switch/Release machine_id=a");
    seed_end(true);
    rig_steps("Switch/Attach machine_id=a tap=cb-a", BIND "policy{allow=%s%n}");
    seed_end(false);
}

const struct rig rig = {
    .name = "rpc-vswitch",
    .files = "vswitch/service/service.c vswitch/service/report.c vswitch/policy/policy.c",
    .settings = "",
    .peers = (const ProtobufCServiceDescriptor *const[]){&cube__secrets__descriptor, NULL},
    .replies = (const char *const[]){NULL},
    .prepare = prepare,
    .seed = seed,
};
