#include "vswitch/port/port.h"

#include <bpf/bpf.h>
#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/message.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/net/settings.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/datapath/rules.h"
#include "vswitch/host/netlink.h"
#include "vswitch/root/client.h"

#define FOLDER "vswitch/ports"

enum {
    FORMAT_VERSION = 1
};

static struct table by_machine;
static struct port *by_slot[SLOT_COUNT];
static uint32_t last_slot;

struct port *port_hold(struct port *port)
{
    port->references++;
    return port;
}

void port_drop(struct port *port)
{
    if (!port || --port->references > 0)
        return;
    policy_drop(port->policy);
    task_party_drop(port->party);
    named_forget(&port->named, port->serial);
    free(port);
}

struct port *port_by_machine(const char *machine)
{
    return table_get(&by_machine, machine);
}

struct port *port_by_slot(uint32_t slot, uint32_t serial)
{
    struct port *port = slot < SLOT_COUNT ? by_slot[slot] : NULL;
    return port && port->serial == serial && port->policy ? port : NULL;
}

struct port *port_by_peer(const struct sockaddr_in *peer, uint16_t listener, int protocol,
                          struct flow_key *key, struct flow *flow)
{
    if (!flows_find_relayed(peer, listener, protocol, key, flow))
        return NULL;
    return port_by_slot(flow_slot(key), flow->serial);
}

struct port *port_next(const struct port *port)
{
    for (uint32_t slot = port ? port->slot + 1 : SLOT_FIRST; slot < SLOT_COUNT; slot++) {
        if (by_slot[slot])
            return by_slot[slot];
    }
    return NULL;
}

struct port *port_by_sandbox(const char *team, const char *sandbox)
{
    /* During a rollback two machines have the id, and the later one is the sandbox's future. */
    struct port *found = NULL, *port;
    table_foreach (port, &by_machine) {
        if (port->policy && text_equal(port->sandbox, sandbox) && text_equal(port->team, team) &&
            (!found || port->serial > found->serial))
            found = port;
    }
    return found;
}

bool port_is_stored(const char *machine)
{
    auto_free char *path = paths_in_home(FOLDER "/%s", machine);
    return file_exists(path);
}

/* Not synced: no link outlives the host. */
static bool store(const struct port *port, const Cube__SwitchBind *binding, struct error *err)
{
    Cube__SwitchPort stored = CUBE__SWITCH_PORT__INIT;
    stored.version = FORMAT_VERSION;
    stored.slot = port->slot;
    stored.serial = port->serial;
    stored.ifindex = port->link.ifindex;
    stored.link = (char *)port->link.name;
    stored.binding = (Cube__SwitchBind *)binding;
    size_t size;
    auto_free uint8_t *bytes = message_pack(&stored, &size);
    auto_free char *path = paths_in_home(FOLDER "/%s", port->machine);
    if (!binding)
        return file_replace_volatile(path, bytes, size, 0600, err);
    /* ext4 writes a file out when it is renamed over another, but not when the two change places.
     */
    auto_free char *spare = paths_in_home(FOLDER "/.spare");
    bool placed = file_replace_volatile(spare, bytes, size, 0600, err) &&
                  (renameat2(AT_FDCWD, spare, AT_FDCWD, path, RENAME_EXCHANGE) == 0 ||
                   rename(spare, path) == 0 || error_from_errno(err, "write %s", path));
    unlink(spare);
    return placed;
}

static struct port *enter(const char *machine, const struct link *link, uint32_t slot,
                          uint32_t serial, struct error *err)
{
    if (bpf_map_update_elem(datapath.links, &link->ifindex, &slot, BPF_ANY) < 0) {
        error_format_errno(err, "enter the link %s", link->name);
        return NULL;
    }
    if (datapath.ports[slot].serial != serial)
        datapath.ports[slot] = (struct port_state){.serial = serial, .ifindex = link->ifindex};
    struct port *port = xnew(struct port);
    *port = (struct port){.link = *link, .slot = slot, .serial = serial, .references = 1};
    text_copy(port->machine, sizeof(port->machine), machine);
    table_put(&by_machine, machine, port);
    by_slot[slot] = port;
    return port;
}

/* In rotation, so that the host has long forgotten an address before it is used again. */
static uint32_t free_slot(void)
{
    for (uint32_t tried = 0; tried < SLOT_COUNT; tried++) {
        last_slot = (last_slot + 1) % SLOT_COUNT;
        if (last_slot >= SLOT_FIRST && !by_slot[last_slot])
            return last_slot;
    }
    return 0;
}

bool port_attach(const Cube__SwitchAttach *request, struct error *err)
{
    const char *machine = request->machine_id;
    struct link link = {0};
    if (!text_is_name(machine, PORT_NAME_SIZE - 1) ||
        !text_format(link.name, sizeof(link.name), LINK_PREFIX "%s", machine))
        return error_set(err, ERROR_INVALID, "no link can be named after machine '%s'", machine);
    if (!request->pid && !text_equal(request->tap, link.name))
        return error_set(err, ERROR_INVALID, "the machine's tap must be called %s", link.name);
    if (!root_connect_link(&link, (pid_t)request->pid, err))
        return false;
    if (port_by_machine(machine))
        return true;

    uint32_t slot = free_slot();
    if (!slot)
        return error_set(err, ERROR_UNAVAILABLE, "all %d ports of the switch are in use",
                         SLOT_COUNT - SLOT_FIRST);
    struct port *port = enter(machine, &link, slot, datapath_next_id(), err);
    if (!port)
        return false;
    if (store(port, NULL, err))
        return true;
    port_release(port);
    return false;
}

/* Zero stands for no limit. */
static uint64_t lower_limit(uint64_t a, uint64_t b)
{
    return a && b ? MIN(a, b) : a | b;
}

/* One that is `stored` already is not written again, so that a restart needs no room on the disk.
 */
static bool apply(struct port *port, const Cube__SwitchBind *binding, bool stored,
                  struct error *err)
{
    const char *team = text_empty(binding->team) ? "_node" : binding->team;
    if (!text_is_name(binding->sandbox_id, PORT_NAME_SIZE - 1) ||
        !text_is_name(team, PORT_NAME_SIZE - 1))
        return error_set(err, ERROR_INVALID, "'%s' of team '%s' is not a sandbox's id",
                         binding->sandbox_id, team);
    auto_policy struct policy *policy = policy_new(binding->policy, err);
    uint32_t word;
    if (!policy || !rules_add(policy, &word, err))
        return false;
    if (!stored && !store(port, binding, err)) {
        rules_remove(policy, word);
        return false;
    }

    struct port_state *state = &datapath.ports[port->slot];
    state->connection_limit = port->connection_limit = (uint32_t)lower_limit(
        (uint64_t)network_settings()->connections, policy->source->connections);
    state->bytes_per_second =
        lower_limit((uint64_t)network_settings()->bandwidth, policy->source->bytes_per_second);
    uint32_t old_word = __atomic_exchange_n(&state->policy, word, __ATOMIC_SEQ_CST);
    if (port->policy)
        rules_remove(port->policy, old_word);
    policy_drop(port->policy);
    port->policy = take_pointer(&policy);
    text_copy(port->sandbox, sizeof(port->sandbox), binding->sandbox_id);
    text_copy(port->team, sizeof(port->team), team);
    return true;
}

bool port_bind(struct port *port, const Cube__SwitchBind *binding, struct error *err)
{
    return apply(port, binding, false, err);
}

static void close_slot(uint32_t slot)
{
    struct port_state *state = &datapath.ports[slot];
    __atomic_store_n(&state->policy, 0, __ATOMIC_SEQ_CST);
    uint32_t linked;
    if (bpf_map_lookup_elem(datapath.links, &state->ifindex, &linked) == 0 && linked == slot)
        bpf_map_delete_elem(datapath.links, &state->ifindex);
    state->serial = 0;
}

void port_release(struct port *port)
{
    uint32_t word = datapath.ports[port->slot].policy;
    close_slot(port->slot);
    if (port->policy)
        rules_remove(port->policy, word);
    auto_free char *path = paths_in_home(FOLDER "/%s", port->machine);
    unlink(path);
    table_remove(&by_machine, port->machine);
    by_slot[port->slot] = NULL;
    port->released = true;
    port_drop(port);
}

static Cube__SwitchPort *load(const char *machine, struct link *link, struct error *err)
{
    auto_free char *path = paths_in_home(FOLDER "/%s", machine);
    auto_message Cube__SwitchPort *stored = message_load(path, &cube__switch_port__descriptor, err);
    if (!stored)
        return NULL;
    if (stored->version != FORMAT_VERSION || stored->slot < SLOT_FIRST ||
        stored->slot >= SLOT_COUNT || !text_after(stored->link, LINK_PREFIX)) {
        error_format(err, ERROR_CORRUPT, "%s is damaged or of an unknown version", path);
        return NULL;
    }
    link->ifindex = stored->ifindex;
    text_copy(link->name, sizeof(link->name), stored->link);
    return take_pointer(&stored);
}

static bool each_stored(bool (*visit)(const char *machine, struct error *err), struct error *err)
{
    auto_free char *folder = paths_in_home(FOLDER);
    if (!folder_make(folder, 0700, err))
        return false;
    struct dirent **names;
    int count = scandir(folder, &names, NULL, NULL);
    if (count < 0)
        return error_from_errno(err, "list %s", folder);
    for (int i = 0; i < count; i++) {
        struct error problem;
        const char *name = names[i]->d_name;
        auto_free char *path = xasprintf("%s/%s", folder, name);
        /* What a crash left of a write. unlink refuses "." and "..". */
        if (*name == '.' || strstr(name, ".tmp-"))
            unlink(path);
        else if (!visit(name, &problem))
            log_error("the link of machine %s: %s", name, problem.message);
        free(names[i]);
    }
    free(names);
    return true;
}

static bool restore(const char *machine, struct error *err)
{
    auto_free char *path = paths_in_home(FOLDER "/%s", machine);
    struct link link;
    auto_message Cube__SwitchPort *stored = load(machine, &link, err);
    if (!stored)
        return false;
    if (!link_exists(&link) || !text_equal(link.name + strlen(LINK_PREFIX), machine))
        return tree_remove(path, err);
    datapath.state->last_id = MAX(datapath.state->last_id, stored->serial);
    last_slot = MAX(last_slot, stored->slot);
    struct port *port = enter(machine, &link, stored->slot, stored->serial, err);
    return port && (!stored->binding || apply(port, stored->binding, true, err)) &&
           root_connect_link(&link, 0, err);
}

bool ports_restore(struct error *err)
{
    if (!each_stored(restore, err))
        return false;
    for (uint32_t slot = SLOT_FIRST; slot < SLOT_COUNT; slot++) {
        if (!by_slot[slot] && datapath.ports[slot].serial)
            close_slot(slot);
    }
    return true;
}

static bool remove_link(const char *machine, struct error *err)
{
    struct link link;
    auto_message Cube__SwitchPort *stored = load(machine, &link, err);
    if (!stored || !link_exists(&link))
        return stored != NULL;
    auto_netlink struct netlink *netlink = netlink_open(NETLINK_OWN, err);
    return netlink && netlink_remove_link(netlink, link.name, err);
}

bool ports_remove_stored(struct error *err)
{
    auto_free char *folder = paths_in_home(FOLDER);
    return each_stored(remove_link, err) && tree_remove(folder, err);
}
