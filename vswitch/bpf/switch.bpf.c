/* The data path. `from_guest` sees all that a sandbox's link brings in, and never lets the host's
 * stack have it there: what is allowed gets the sandbox's node-local address and enters on the
 * gateway link. `to_guest` sees what the host routes out of the gateway link, and delivers only
 * what belongs to a flow that a guest began. Policy is looked up when a flow begins, and again when
 * the policy has changed. */
#include "vswitch/bpf/maps.bpf.h"
#include "vswitch/bpf/packet.bpf.h"

#define SECOND 1000000000ULL
#define BANDWIDTH_BURST (SECOND / 4)
#define RELAY_PORT_TRIES 6

#define read_once(field) (*(volatile typeof(field) *)&(field))

/* A packet with all that is known about it. */
struct passage {
    struct packet packet;
    struct flow_key key;
    struct switch_state *state;
    struct port_state *port;
    __u64 now;
    __u32 policy;
};

static __always_inline __be32 slot_address(const struct switch_state *shared, __u32 slot)
{
    return shared->base | bpf_htonl(slot);
}

/* Takes `cost` nanoseconds from an allowance that may run `burst` ahead of the clock. */
static __always_inline bool spend(__u64 *clock, __u64 now, __u64 cost, __u64 burst)
{
    __u64 spent = read_once(*clock);
    if (spent > now + burst)
        return false;
    if (spent < now)
        __sync_val_compare_and_swap(clock, spent, now);
    __sync_fetch_and_add(clock, cost);
    return true;
}

static __always_inline bool within_bandwidth(const struct __sk_buff *skb, struct passage *p,
                                             __u64 *clock)
{
    __u64 rate = p->port->bytes_per_second;
    return !rate || spend(clock, p->now, skb->len * SECOND / rate, BANDWIDTH_BURST);
}

static __always_inline bool within_flow_rate(struct passage *p)
{
    return spend(&p->port->flow_clock, p->now, SECOND / NEW_FLOWS_PER_SECOND, SECOND);
}

static __always_inline void record(struct passage *p, enum outcome outcome, const struct flow *flow)
{
    struct flow_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
    if (!event) {
        __sync_fetch_and_add(&p->port->unrecorded, 1);
        return;
    }
    event->key = p->key;
    event->time = flow ? flow->started : p->now;
    event->sent = flow ? flow->sent : 0;
    event->received = flow ? flow->received : 0;
    event->serial = p->port->serial;
    event->outcome = outcome;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

static __always_inline void record_denial(struct passage *p, enum outcome outcome)
{
    if (spend(&p->port->denial_clock, p->now, SECOND / DENIAL_RECORDS_PER_SECOND, SECOND))
        record(p, outcome, 0);
    else
        __sync_fetch_and_add(&p->port->unrecorded, 1);
}

static __always_inline __u8 *find_rule(__u32 table, __be32 address)
{
    struct rule_key key = {.bits = TABLE_BITS + 32, .table = table, .address = address};
    return bpf_map_lookup_elem(&rules, &key);
}

static __always_inline bool boundary_open(const struct passage *p)
{
    __u8 *open = find_rule(TABLE_BOUNDARY, p->key.remote);
    return open && *open;
}

static __always_inline bool address_allowed(const struct passage *p)
{
    __u32 table = (p->policy >> POLICY_ID_SHIFT) * 2;
    return find_rule(table, p->key.remote) || !find_rule(table + 1, p->key.remote);
}

/* Whether the connection may be meant for a name that the policy mentions. */
static __always_inline bool may_be_named(const struct passage *p, bool plain_http)
{
    struct named_key key = {.serial = p->port->serial, .address = p->key.remote};
    return p->key.remote_port == bpf_htons(443) ||
           (plain_http && p->key.remote_port == bpf_htons(80)) || bpf_map_lookup_elem(&named, &key);
}

static __always_inline enum flow_path choose_path(const struct passage *p)
{
    bool tcp = packet_is_tcp(&p->packet);
    bool dns = p->key.remote_port == bpf_htons(53);
    if (dns && p->key.remote == bpf_htonl(GUEST_GATEWAY))
        return PATH_DNS;
    if (!boundary_open(p))
        return PATH_CUT;
    if (address_allowed(p)) {
        bool relay = tcp && (p->policy & POLICY_RELAY_TCP ||
                             (p->policy & POLICY_INSPECT && may_be_named(p, false)));
        return relay || p->state->relay_all ? PATH_RELAY : PATH_DIRECT;
    }
    if (!(p->policy & POLICY_DOMAINS))
        return PATH_CUT;
    if (dns)
        return PATH_DNS;
    return tcp && may_be_named(p, true) ? PATH_RELAY : PATH_CUT;
}

/* The daemon deletes a policy's rules once it has been replaced, so a look-up counts only if the
 * policy is still the same afterwards. */
static __always_inline bool policy_replaced(const struct passage *p)
{
    return read_once(p->port->policy) != p->policy;
}

static __always_inline void end_flow(struct passage *p, struct flow *flow)
{
    if (!flow->ended && !__sync_lock_test_and_set(&flow->ended, p->now / SECOND + 1) &&
        flow->path != PATH_DNS)
        __sync_fetch_and_add(&p->port->connections, -1);
}

/* Judges a flow again under a new policy. The daemon does the same for those that it carries. False
 * if the packet must be dropped because the answer is not known. */
static __always_inline bool review_flow(struct passage *p, struct flow *flow)
{
    if (flow->policy == p->policy || flow->path != PATH_DIRECT)
        return true;
    bool allowed = boundary_open(p) && address_allowed(p) &&
                   !(packet_is_tcp(&p->packet) && p->policy & POLICY_RELAY_TCP);
    if (policy_replaced(p))
        return false;
    if (!allowed) {
        end_flow(p, flow);
        flow->path = PATH_CUT;
    }
    flow->policy = p->policy;
    return true;
}

static __always_inline void follow_tcp(struct passage *p, struct flow *flow, __u32 fin)
{
    if (!packet_is_tcp(&p->packet))
        return;
    if (p->packet.tcp.fin)
        __sync_fetch_and_or(&flow->seen, fin);
    const __u32 both = SEEN_FIN_OUT | SEEN_FIN_IN;
    if (p->packet.tcp.rst || (flow->seen & both) == both)
        end_flow(p, flow);
}

static __always_inline struct flow_key relay_key(const struct passage *p, const struct flow *flow)
{
    return (struct flow_key){
        .local = p->key.local,
        .remote = slot_address(p->state, SLOT_GATEWAY),
        .local_port = flow->relay_port,
        .remote_port = flow->path == PATH_DNS ? bpf_htons(PORT_DNS) : bpf_htons(PORT_RELAY),
        .protocol = p->key.protocol,
    };
}

/* Flows to different places meet at one port of the daemon, so each needs its own source port. */
static __always_inline bool claim_relay_port(struct passage *p, struct flow *flow, __be16 wanted)
{
    flow->relay_port = wanted;
    for (int i = 0; i < RELAY_PORT_TRIES; i++) {
        struct flow_key key = relay_key(p, flow);
        if (flow->relay_port && !bpf_map_update_elem(&relays, &key, &p->key, BPF_NOEXIST))
            return true;
        flow->relay_port = (__be16)bpf_get_prandom_u32();
    }
    return false;
}

static __always_inline void release_relay_port(struct passage *p, const struct flow *flow)
{
    struct flow_key key = relay_key(p, flow);
    if (flow->relay_port)
        bpf_map_delete_elem(&relays, &key);
}

/* Enters a flow in place of `old`, if any. Returns OUTCOME_COUNT, or why it was refused. */
static __always_inline enum outcome begin_flow(struct passage *p, enum flow_path path,
                                               const struct flow *old)
{
    struct port_state *port = p->port;
    if (path == PATH_CUT)
        return OUTCOME_DENIED;
    if (path == PATH_RELAY && p->key.protocol == IPPROTO_ICMP)
        return OUTCOME_NOT_FORWARDED;
    if (path != PATH_DNS && port->connections >= port->connection_limit)
        return OUTCOME_CONNECTION_LIMIT;
    if (!within_flow_rate(p))
        return OUTCOME_RATE_LIMIT;

    /* The host goes on tracking the old flow's, and nobody would tell it to stop. */
    __be16 relay_port = old && old->relay_port ? old->relay_port : p->key.local_port;
    if (old) {
        if (old->serial == port->serial && !old->relay_port)
            record(p, OUTCOME_ENDED, old);
        release_relay_port(p, old);
        bpf_map_delete_elem(&flows, &p->key);
    }
    struct flow flow = {.started = p->now, .used = p->now, .serial = port->serial};
    flow.policy = p->policy;
    flow.path = path;
    if (path != PATH_DIRECT && !claim_relay_port(p, &flow, relay_port))
        return OUTCOME_CONNECTION_LIMIT;
    long failure = bpf_map_update_elem(&flows, &p->key, &flow, BPF_NOEXIST);
    if (failure) {
        release_relay_port(p, &flow);
        /* Another processor may have entered the same flow. */
        return bpf_map_lookup_elem(&flows, &p->key) ? OUTCOME_COUNT : OUTCOME_CONNECTION_LIMIT;
    }
    p->state->has_flows = true;
    if (path != PATH_DNS)
        __sync_fetch_and_add(&port->connections, 1);
    return OUTCOME_COUNT;
}

static __always_inline int send_on(struct __sk_buff *skb, struct passage *p, struct flow *flow)
{
    const struct packet *packet = &p->packet;
    __u8 protocol = packet->ip.protocol;
    if (!within_bandwidth(skb, p, &p->port->send_clock))
        return TC_ACT_SHOT;
    flow->used = p->now;
    __sync_fetch_and_add(&flow->sent, packet->payload);
    if (packet_is_tcp(packet))
        flow->expected = packet->tcp.ack_seq;
    follow_tcp(p, flow, SEEN_FIN_OUT);

    if (packet_set_address(skb, protocol, IP_FIELD(saddr), packet->ip.saddr, p->key.local))
        return TC_ACT_SHOT;
    if (flow->path != PATH_DIRECT) {
        struct flow_key relay = relay_key(p, flow);
        if (packet_set_address(skb, protocol, IP_FIELD(daddr), packet->ip.daddr, relay.remote) ||
            packet_set_ports(skb, packet, relay.local_port, relay.remote_port))
            return TC_ACT_SHOT;
    }
    return packet_redirect(p->state->gateway_ifindex, BPF_F_INGRESS);
}

/* Completes the flow's key. Returns OUTCOME_COUNT, or why a guest may not send this at all. */
static __always_inline enum outcome identify(struct __sk_buff *skb, struct passage *p)
{
    struct packet *packet = &p->packet;
    p->key.remote = packet->ip.daddr;
    p->key.protocol = packet->ip.protocol;
    if (packet->ip.frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_FRAGMENT_OFFSET))
        return OUTCOME_FRAGMENT;
    if (!packet_read_transport(skb, packet))
        return OUTCOME_PROTOCOL;
    if (packet_is_tcp(packet) || packet->ip.protocol == IPPROTO_UDP) {
        p->key.local_port = packet->start.ports.source;
        p->key.remote_port = packet->start.ports.dest;
    } else if (packet->ip.protocol == IPPROTO_ICMP && packet->start.icmp.type == ICMP_ECHO) {
        p->key.local_port = packet->start.icmp.id;
    } else {
        return OUTCOME_PROTOCOL;
    }
    return packet->ip.saddr == bpf_htonl(GUEST_ADDRESS) ? OUTCOME_COUNT : OUTCOME_SPOOFED;
}

static __always_inline bool enter(struct passage *p, __u32 slot)
{
    __u32 zero = 0;
    p->state = bpf_map_lookup_elem(&state, &zero);
    p->port = bpf_map_lookup_elem(&ports, &slot);
    if (!p->state || !p->port)
        return false;
    p->policy = read_once(p->port->policy);
    p->key.local = slot_address(p->state, slot);
    p->now = bpf_ktime_get_ns();
    return p->policy != 0;
}

SEC("tc")
int from_guest(struct __sk_buff *skb)
{
    struct passage p = {0};
    __u32 ifindex = skb->ifindex;
    __u32 *slot = bpf_map_lookup_elem(&links, &ifindex);
    if (!slot || !enter(&p, *slot))
        return TC_ACT_SHOT;
    if (skb->protocol == bpf_htons(ETH_P_ARP))
        return packet_answer_arp(skb, p.port);
    if (!packet_read_ip(skb, &p.packet))
        return TC_ACT_SHOT;
    enum outcome refusal = identify(skb, &p);
    if (refusal != OUTCOME_COUNT) {
        record_denial(&p, refusal);
        return TC_ACT_SHOT;
    }

    bool tcp = packet_is_tcp(&p.packet);
    bool may_begin = !tcp || (p.packet.tcp.syn && !p.packet.tcp.ack);
    struct flow *flow = bpf_map_lookup_elem(&flows, &p.key);
    bool known = flow && flow->serial == p.port->serial;
    if (known && !review_flow(&p, flow))
        return TC_ACT_SHOT;
    if (known && flow->path != PATH_CUT && !(flow->ended && may_begin)) {
        /* The name server's flows are not counted as connections. If a packet on one were free, a
         * guest could keep enough of them alive to fill the table, or flood the one socket. */
        if (flow->path != PATH_DNS || within_flow_rate(&p))
            return send_on(skb, &p, flow);
        record_denial(&p, OUTCOME_RATE_LIMIT);
        return TC_ACT_SHOT;
    }
    if (!may_begin)
        return packet_refuse(skb, &p.packet, p.port);

    enum flow_path path = choose_path(&p);
    if (policy_replaced(&p))
        return TC_ACT_SHOT;
    refusal = begin_flow(&p, path, flow);
    if (refusal != OUTCOME_COUNT) {
        record_denial(&p, refusal);
        /* A sender that is merely too fast tries again by itself. */
        return refusal == OUTCOME_RATE_LIMIT ? TC_ACT_SHOT : packet_refuse(skb, &p.packet, p.port);
    }
    packet_learn_mac(skb, p.port);
    flow = bpf_map_lookup_elem(&flows, &p.key);
    return flow ? send_on(skb, &p, flow) : TC_ACT_SHOT;
}

/* The flow that p->key stands for on the host's side. The key becomes the guest's view of it. */
static __always_inline struct flow *find_flow(struct passage *p)
{
    bool relayed = p->key.remote == slot_address(p->state, SLOT_GATEWAY);
    if (relayed) {
        struct flow_key *original = bpf_map_lookup_elem(&relays, &p->key);
        if (!original)
            return 0;
        p->key = *original;
    }
    struct flow *flow = bpf_map_lookup_elem(&flows, &p->key);
    if (!flow || flow->serial != p->port->serial || !review_flow(p, flow) ||
        flow->path == PATH_CUT || relayed == (flow->path == PATH_DIRECT))
        return 0;
    return flow;
}

/* An error quotes the packet that caused it, and the guest must recognise that as its own. */
static __always_inline long translate_error(struct __sk_buff *skb, struct passage *p)
{
    struct icmp_error before, after;
    if (bpf_skb_load_bytes(skb, TRANSPORT_AT, &before, sizeof(before)))
        return -1;
    bool ping = before.ip.protocol == IPPROTO_ICMP;
    p->key.remote = before.ip.daddr;
    p->key.protocol = before.ip.protocol;
    p->key.local_port = ping ? before.start.icmp.id : before.start.ports.source;
    p->key.remote_port = ping ? 0 : before.start.ports.dest;
    if (!find_flow(p))
        return -1;

    after = before;
    after.ip.saddr = bpf_htonl(GUEST_ADDRESS);
    after.ip.daddr = p->key.remote;
    after.ip.check = 0;
    after.ip.check = checksum(&after.ip, sizeof(after.ip));
    if (!ping) {
        after.start.ports.source = p->key.local_port;
        after.start.ports.dest = p->key.remote_port;
    }
    __u32 change = bpf_csum_diff((void *)&before, sizeof(before), (void *)&after, sizeof(after), 0);
    return bpf_skb_store_bytes(skb, TRANSPORT_AT, &after, sizeof(after), 0) ||
           bpf_l4_csum_replace(skb, TRANSPORT_AT + __builtin_offsetof(struct icmp, check), 0,
                               change, 0) ||
           packet_set_address(skb, 0, IP_FIELD(saddr), p->packet.ip.saddr,
                              bpf_htonl(GUEST_GATEWAY));
}

static __always_inline long translate_reply(struct __sk_buff *skb, struct passage *p)
{
    const struct packet *packet = &p->packet;
    bool ping = packet->ip.protocol == IPPROTO_ICMP;
    if (ping && packet->start.icmp.type != ICMP_ECHO_REPLY)
        return -1;
    p->key.remote = packet->ip.saddr;
    p->key.protocol = packet->ip.protocol;
    p->key.local_port = ping ? packet->start.icmp.id : packet->start.ports.dest;
    p->key.remote_port = ping ? 0 : packet->start.ports.source;
    struct flow *flow = find_flow(p);
    if (!flow)
        return -1;

    flow->used = p->now;
    __sync_fetch_and_add(&flow->received, packet->payload);
    if (!(flow->seen & SEEN_REPLY))
        __sync_fetch_and_or(&flow->seen, SEEN_REPLY);
    follow_tcp(p, flow, SEEN_FIN_IN);
    if (flow->path == PATH_DIRECT)
        return 0;
    return packet_set_address(skb, packet->ip.protocol, IP_FIELD(saddr), packet->ip.saddr,
                              p->key.remote) ||
           packet_set_ports(skb, packet, p->key.remote_port, p->key.local_port);
}

SEC("tc")
int to_guest(struct __sk_buff *skb)
{
    struct passage p = {0};
    struct packet *packet = &p.packet;
    if (!packet_read_ip(skb, packet))
        return TC_ACT_SHOT;
    __u32 slot = bpf_ntohl(packet->ip.daddr) & SLOT_MASK;
    if (slot == SLOT_PROBE_TO)
        return TC_ACT_OK;
    if (!enter(&p, slot) || packet->ip.daddr != p.key.local ||
        !within_bandwidth(skb, &p, &p.port->receive_clock))
        return TC_ACT_SHOT;

    /* The host has put this datagram together, tracked it and cut it up again. A later piece is of
     * no use to the guest unless the first one passes. */
    __u8 protocol = packet->ip.frag_off & bpf_htons(IP_FRAGMENT_OFFSET) ? 0 : packet->ip.protocol;
    if (protocol) {
        if (!packet_read_transport(skb, packet))
            return TC_ACT_SHOT;
        __u8 type = packet->start.icmp.type;
        bool error = protocol == IPPROTO_ICMP && (type == ICMP_UNREACHABLE || type == ICMP_EXPIRED);
        if (error ? translate_error(skb, &p) : translate_reply(skb, &p))
            return TC_ACT_SHOT;
    }
    if (packet_set_address(skb, protocol, IP_FIELD(daddr), packet->ip.daddr,
                           bpf_htonl(GUEST_ADDRESS)))
        return TC_ACT_SHOT;
    return packet_to_guest(skb, p.port);
}

/* No helper used here is reserved for GPL programs. */
char licence[] SEC("license") = "Apache-2.0";
