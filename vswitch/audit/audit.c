#include "vswitch/audit/audit.h"

#include <bpf/libbpf.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/metrics/metric.h"
#include "vswitch/audit/journal.h"
#include "vswitch/datapath/datapath.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/host/perimeter.h"
#include "vswitch/root/client.h"

static const char *const refusals[OUTCOME_COUNT] = {
    [OUTCOME_SPOOFED] = "false source address",
    [OUTCOME_FRAGMENT] = "fragment",
    [OUTCOME_PROTOCOL] = "not TCP, UDP or a ping",
    [OUTCOME_CONNECTION_LIMIT] = "connection limit",
    [OUTCOME_RATE_LIMIT] = "limit on new connections a second",
    [OUTCOME_NOT_FORWARDED] = "the host does not forward packets",
};

static struct ring_buffer *events;
static struct port **retired;
static size_t retired_count;

static const char *protocol_name(uint32_t protocol)
{
    switch (protocol) {
    case IPPROTO_TCP:
        return "tcp";
    case IPPROTO_UDP:
        return "udp";
    case IPPROTO_ICMP:
        return "icmp";
    default:
        return "other";
    }
}

struct audit_entry audit_entry_of(const struct flow_key *key, uint64_t started_ns)
{
    return (struct audit_entry){
        .time_ms = (clock_wall_ns() - clock_monotonic_ns() + (int64_t)started_ns) / 1000000,
        .protocol = protocol_name(key->protocol),
        .address = ntohl(key->remote),
        .port = ntohs(key->remote_port),
    };
}

static Cube__NetworkRecord record_of(const struct audit_entry *entry, char address[RANGE_TEXT_SIZE])
{
    Cube__NetworkRecord record = CUBE__NETWORK_RECORD__INIT;
    record.time_ms = entry->time_ms;
    record.protocol = (char *)entry->protocol;
    if (entry->address)
        record.address = address_format(entry->address, address);
    record.port = entry->port;
    record.host = (char *)entry->host;
    record.allowed = entry->verdict.allowed;
    record.rule = (char *)entry->verdict.rule;
    record.sent = entry->sent;
    record.received = entry->received;
    record.error = (char *)entry->error;
    return record;
}

void audit_write(const struct port *port, const struct audit_entry *entry)
{
    METRIC(flows, COUNTER, "cube_vswitch_flows_total",
           "Recorded connections and look-ups of sandboxes.", "verdict");
    METRIC(bytes, COUNTER, "cube_vswitch_bytes_total", "What those that have ended carried.",
           "direction");
    metric_add(&flows, 1, LABELS(entry->verdict.allowed ? "allowed" : "denied"));
    metric_add(&bytes, (double)entry->sent, LABELS("sent"));
    metric_add(&bytes, (double)entry->received, LABELS("received"));

    char address[RANGE_TEXT_SIZE];
    Cube__NetworkRecord record = record_of(entry, address);
    if (port->user_mode)
        log_info("%s %s %s %s:%u: %s %s", record.allowed ? "allowed" : "denied", record.protocol,
                 record.host, record.address, record.port, record.rule, record.error);
    else if (!journal_append(port->team, port->sandbox, &record) && !port->released)
        __atomic_fetch_add(&datapath.ports[port->slot].unrecorded, 1, __ATOMIC_RELAXED);
}

void audit_list(json_t *records, const struct audit_entry *entry, bool open)
{
    char address[RANGE_TEXT_SIZE];
    Cube__NetworkRecord record = record_of(entry, address);
    record.open = open;
    json_array_append_new(records, network_record_to_json(&record));
}

static const struct port *owner_of(const struct flow_key *key, uint32_t serial)
{
    const struct port *port = port_by_slot(flow_slot(key), serial);
    for (size_t i = 0; !port && i < retired_count; i++) {
        if (retired[i]->serial == serial)
            port = retired[i];
    }
    return port;
}

/* The programs say only whether a flow passed. Which rule that was is worked out here. */
static void name_rule(struct audit_entry *entry, const struct policy *policy, bool allowed)
{
    entry->verdict = policy_judge(policy, perimeter(), entry->address, NULL);
    if (entry->verdict.allowed != allowed)
        entry->verdict = (struct verdict){allowed, "an earlier policy"};
}

static int record_event(void *context, void *data, size_t size)
{
    (void)context;
    const struct flow_event *event = data;
    const struct port *port = size == sizeof(*event) ? owner_of(&event->key, event->serial) : NULL;
    if (!port || event->outcome >= OUTCOME_COUNT)
        return 0;
    struct audit_entry entry = audit_entry_of(&event->key, event->time);
    entry.sent = event->sent;
    entry.received = event->received;
    if (refusals[event->outcome])
        text_copy(entry.verdict.rule, sizeof(entry.verdict.rule), refusals[event->outcome]);
    else
        name_rule(&entry, port->policy, event->outcome == OUTCOME_ENDED);
    audit_write(port, &entry);
    return 0;
}

bool audit_start(struct error *err)
{
    events = ring_buffer__new(datapath.events, record_event, NULL, NULL);
    return events || error_from_errno(err, "open the switch's ring buffer");
}

void audit_collect(void)
{
    ring_buffer__consume(events);
}

static struct audit_entry entry_of_flow(const struct flow_key *key, const struct flow *flow,
                                        const struct policy *policy)
{
    struct audit_entry entry = audit_entry_of(key, flow->started);
    entry.sent = flow->sent;
    entry.received = flow->received;
    name_rule(&entry, policy, true);
    return entry;
}

static void sweep_flow(const struct flow_key *key, const struct flow *seen, void *context)
{
    struct flow flow = *seen;
    if (flow_is_current(key, &flow) && !flow_expired(key, &flow, *(int64_t *)context))
        return;
    const struct port *port = owner_of(key, flow.serial);
    /* Whatever carries a relayed flow records it. */
    if (root_remove_flow(key, &flow) && port && !flow.relay_port) {
        struct audit_entry entry = entry_of_flow(key, &flow, port->policy);
        audit_write(port, &entry);
    }
}

static void record_overflow(const struct port *port)
{
    uint64_t count =
        __atomic_exchange_n(&datapath.ports[port->slot].unrecorded, 0, __ATOMIC_RELAXED);
    if (count == 0)
        return;
    struct audit_entry entry = {.time_ms = clock_wall_ms(), .protocol = "other"};
    text_format(entry.verdict.rule, sizeof(entry.verdict.rule),
                "%llu records came too fast to keep", (unsigned long long)count);
    audit_write(port, &entry);
}

void audit_sweep(void)
{
    audit_collect();
    int64_t now = clock_monotonic_ns();
    flows_each(sweep_flow, &now);
    root_flush();
    while (retired_count > 0)
        port_drop(retired[--retired_count]);
    for (const struct port *port = NULL; (port = port_next(port));) {
        if (port->policy)
            record_overflow(port);
    }
}

void audit_retire(struct port *port)
{
    if (!port->policy)
        return;
    record_overflow(port);
    array_append(retired, retired_count, port_hold(port));
}

struct visit {
    const struct port *port;
    const struct policy *old;
    json_t *records;
};

static bool is_direct_flow_of(const struct port *port, const struct flow_key *key,
                              const struct flow *flow)
{
    return flow_slot(key) == port->slot && flow->serial == port->serial && !flow->relay_port;
}

static void review_flow(const struct flow_key *key, const struct flow *seen, void *context)
{
    const struct visit *visit = context;
    const struct port *port = visit->port;
    struct flow flow = *seen;
    if (!is_direct_flow_of(port, key, &flow))
        return;
    const struct port_state *state = &datapath.ports[port->slot];
    bool tcp = key->protocol == IPPROTO_TCP;
    if (policy_judge(port->policy, perimeter(), ntohl(key->remote), NULL).allowed &&
        !(tcp && state->policy & POLICY_RELAY_TCP))
        return;
    if (!root_remove_flow(key, &flow))
        return;
    struct audit_entry entry = entry_of_flow(key, &flow, visit->old);
    if (!flow.ended || flow.path == PATH_CUT) {
        text_copy(entry.error, sizeof(entry.error), "ended by a new policy");
        if (tcp)
            root_reset_guest(state, key, &flow);
    }
    audit_write(port, &entry);
}

void audit_review(const struct port *port, const struct policy *old)
{
    flows_each(review_flow, &(struct visit){.port = port, .old = old});
}

static void list_flow(const struct flow_key *key, const struct flow *flow, void *context)
{
    const struct visit *visit = context;
    if (!is_direct_flow_of(visit->port, key, flow))
        return;
    struct audit_entry entry = entry_of_flow(key, flow, visit->port->policy);
    audit_list(visit->records, &entry, !flow->ended);
}

void audit_list_flows(const struct port *port, json_t *records)
{
    flows_each(list_flow, &(struct visit){.port = port, .records = records});
}
