/* What the eBPF programs and the daemon share. Addresses and ports are in network byte order. Any
 * change to a layout here needs a new LAYOUT_VERSION, since pinned maps outlive the daemon. */
#pragma once

#include <linux/types.h>

#define LAYOUT_VERSION 1

/* A link has a slot, and its node-local address is the switch's /16 plus the slot. */
#define SLOT_GATEWAY 1
#define SLOT_PROBE_FROM 2
#define SLOT_PROBE_TO 3
#define SLOT_FIRST 16
#define SLOT_COUNT 16384
#define SLOT_MASK 0xffffU

#define FLOWS_MAX (256 * 1024)
#define RULES_MAX (1024 * 1024)
#define NAMED_MAX (32 * 1024)

/* The daemon's ports on the gateway address, above those that the kernel hands out. */
#define PORT_DNS 61053
#define PORT_RELAY 61080

/* For each sandbox. A second's worth may come at once. */
#define NEW_FLOWS_PER_SECOND 2000
#define DENIAL_RECORDS_PER_SECOND 200

#define GATEWAY_MAC_BYTES 0x02, 0x00, 0xc0, 0x00, 0x00, 0x01

struct switch_state {
    __u32 gateway_ifindex;
    __be32 base;
    __u32 relay_all; /* the host forwards nothing, so the daemon carries every flow */
    __u32 has_flows; /* it lets an idle daemon skip its sweeps */
    __u32 last_id;   /* the daemon's counter for serials and policies */
};

/* A port's policy is one word, so that it changes atomically: an id above these flags. */
#define POLICY_DOMAINS 0x1U   /* names can be allowed where addresses are not */
#define POLICY_INSPECT 0x2U   /* some hosts get credentials */
#define POLICY_RELAY_TCP 0x4U /* TCP leaves through a proxy */
#define POLICY_ID_SHIFT 3

struct port_state {
    __u32 policy; /* 0: nothing passes */
    __u32 serial; /* tells this sandbox's flows from those of the slot's earlier holders */
    __u32 ifindex;
    __u32 connection_limit;
    __s64 connections;
    __u64 bytes_per_second; /* each way; 0 for no limit */
    __u64 unrecorded;       /* denials and connections for which there was no room */
    /* For each rate: the time up to which its allowance is spent. */
    __u64 send_clock, receive_clock, flow_clock, denial_clock;
    __u8 mac[6];
};

/* Table 0 is the operator's boundary. A policy has two: its id times two allows, and the next one
 * denies. */
#define TABLE_BOUNDARY 0
#define TABLE_BITS 32

struct rule_key {
    __u32 bits;
    __u32 table;
    __be32 address;
};

/* An address that the forwarder gave a sandbox for a name that its policy mentions. */
struct named_key {
    __u32 serial;
    __be32 address;
};

struct flow_key {
    __be32 local, remote;
    __be16 local_port, remote_port; /* a ping has its identifier as local_port */
    __u32 protocol;
};

enum flow_path {
    PATH_DIRECT, /* the kernel forwards and masquerades it */
    PATH_RELAY,  /* it goes to PORT_RELAY, and the daemon decides */
    PATH_DNS,    /* it goes to PORT_DNS */
    PATH_CUT,    /* a new policy forbade it */
};

#define SEEN_FIN_OUT 0x1U
#define SEEN_FIN_IN 0x2U
#define SEEN_REPLY 0x4U

struct flow {
    __u64 started, used; /* CLOCK_MONOTONIC, in nanoseconds */
    __u64 sent, received;
    __u32 serial;
    __u32 policy; /* the one that last allowed it */
    __u32 seen;
    __u32 ended;     /* when, in seconds; from then on it does not count as a connection */
    __be32 expected; /* the guest's last acknowledgement, which a reset must match */
    __be16 relay_port;
    __u16 path; /* wide enough to leave no padding, which older verifiers take as unset */
};

/* The `relays` map gives the flow behind a connection to the daemon. Its key is a flow_key too: of
 * the flow as the host sees it, from the relay port to one of the daemon's. */

enum outcome {
    OUTCOME_ENDED, /* and a new flow took its key before the daemon had recorded it */
    OUTCOME_DENIED,
    OUTCOME_SPOOFED,
    OUTCOME_FRAGMENT,
    OUTCOME_PROTOCOL,
    OUTCOME_CONNECTION_LIMIT,
    OUTCOME_RATE_LIMIT,
    OUTCOME_NOT_FORWARDED,
    OUTCOME_COUNT,
};

struct flow_event {
    struct flow_key key;
    __u64 time, sent, received;
    __u32 serial;
    __u32 outcome;
};
