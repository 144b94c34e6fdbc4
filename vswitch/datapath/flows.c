#include "vswitch/datapath/flows.h"

#include <bpf/bpf.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "vswitch/datapath/datapath.h"

enum {
    BATCH = 1024,
    /* Seconds. */
    LINGER = 5, /* for the last acknowledgement and its repeats */
    DNS_IDLE = 10,
    UNANSWERED_IDLE = 70, /* longer than the longest pause between a SYN's repeats */
    DATAGRAM_IDLE = 120,
    HALF_CLOSED_IDLE = 3600,
    ESTABLISHED_IDLE = 24 * 3600,
};

void flows_each(void (*visit)(const struct flow_key *key, const struct flow *flow, void *context),
                void *context)
{
    /* Cleared before the walk, so that a flow that begins meanwhile sets it again. */
    if (!__atomic_exchange_n(&datapath.state->has_flows, false, __ATOMIC_SEQ_CST))
        return;
    auto_free struct flow_key *keys = xcalloc(BATCH, sizeof(*keys));
    auto_free struct flow *flows = xcalloc(BATCH, sizeof(*flows));
    uint32_t cursor;
    for (void *from = NULL;; from = &cursor) {
        uint32_t count = BATCH;
        int result = bpf_map_lookup_batch(datapath.flows, from, &cursor, keys, flows, &count, NULL);
        if (count > 0 || result != -ENOENT)
            datapath.state->has_flows = true;
        if (result < 0 && result != -ENOENT)
            return;
        for (uint32_t i = 0; i < count; i++)
            visit(&keys[i], &flows[i], context);
        if (result < 0)
            return;
    }
}

bool flows_find(const struct flow_key *key, struct flow *flow)
{
    return bpf_map_lookup_elem(datapath.flows, key, flow) == 0 && flow_is_current(key, flow);
}

uint32_t flow_slot(const struct flow_key *key)
{
    return ntohl(key->local) % SLOT_COUNT;
}

bool flow_is_current(const struct flow_key *key, const struct flow *flow)
{
    return datapath.ports[flow_slot(key)].serial == flow->serial;
}

static struct flow_key relay_key(__be32 local, __be16 relay_port, uint16_t port, uint32_t protocol)
{
    return (struct flow_key){local, htonl(datapath_address(SLOT_GATEWAY)), relay_port, htons(port),
                             protocol};
}

struct flow_key flow_on_host(const struct flow_key *key, const struct flow *flow)
{
    uint16_t port = flow->path == PATH_DNS ? PORT_DNS : PORT_RELAY;
    return flow->relay_port ? relay_key(key->local, flow->relay_port, port, key->protocol) : *key;
}

bool flows_have_on_host(const struct flow_key *seen)
{
    if (seen->remote == htonl(datapath_address(SLOT_GATEWAY)))
        return bpf_map_lookup_elem(datapath.relays, seen, &(struct flow_key){0}) == 0;
    return bpf_map_lookup_elem(datapath.flows, seen, &(struct flow){0}) == 0;
}

bool flows_remove(const struct flow_key *key, struct flow *flow)
{
    uint64_t started = flow->started;
    if (bpf_map_lookup_elem(datapath.flows, key, flow) < 0 || flow->started != started ||
        bpf_map_lookup_and_delete_elem(datapath.flows, key, flow) < 0)
        return false;
    if (flow->relay_port) {
        struct flow_key relay = flow_on_host(key, flow);
        bpf_map_delete_elem(datapath.relays, &relay);
    }
    if (!flow->ended && flow->path != PATH_DNS && flow_is_current(key, flow))
        __atomic_fetch_sub(&datapath.ports[flow_slot(key)].connections, 1, __ATOMIC_RELAXED);
    return true;
}

bool flows_find_relayed(const struct sockaddr_in *peer, uint16_t port, int protocol,
                        struct flow_key *key, struct flow *flow)
{
    struct flow_key relay =
        relay_key(peer->sin_addr.s_addr, peer->sin_port, port, (uint32_t)protocol);
    return bpf_map_lookup_elem(datapath.relays, &relay, key) == 0 && flows_find(key, flow);
}

static int64_t idle_limit(const struct flow_key *key, const struct flow *flow)
{
    if (flow->path == PATH_DNS)
        return DNS_IDLE * time_scale();
    if (!(flow->seen & SEEN_REPLY))
        return UNANSWERED_IDLE;
    if (key->protocol != IPPROTO_TCP)
        return DATAGRAM_IDLE;
    return flow->seen & (SEEN_FIN_IN | SEEN_FIN_OUT) ? HALF_CLOSED_IDLE : ESTABLISHED_IDLE;
}

bool flow_expired(const struct flow_key *key, const struct flow *flow, int64_t now_ns)
{
    const int64_t second = 1000000000;
    if (flow->ended)
        return now_ns / second >= flow->ended + LINGER * time_scale();
    return (now_ns - (int64_t)flow->used) / second >= idle_limit(key, flow);
}
