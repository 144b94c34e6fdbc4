/* The maps. All are pinned, so that policy and flows outlive the daemon. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "vswitch/bpf/layout.h"

#define PINNED_MAP(name, kind, key_type, value_type, count, flags)                                 \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_##kind);                                                         \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
        __uint(max_entries, count);                                                                \
        __uint(map_flags, flags);                                                                  \
        __uint(pinning, LIBBPF_PIN_BY_NAME);                                                       \
    } name SEC(".maps") /* NOLINT(bugprone-macro-parentheses): a declarator */

PINNED_MAP(state, ARRAY, __u32, struct switch_state, 1, BPF_F_MMAPABLE);
PINNED_MAP(ports, ARRAY, __u32, struct port_state, SLOT_COUNT, BPF_F_MMAPABLE);
/* From ifindex to slot. */
PINNED_MAP(links, HASH, __u32, __u32, SLOT_COUNT, BPF_F_NO_PREALLOC);
/* The value matters in the boundary only: whether the range is open. */
PINNED_MAP(rules, LPM_TRIE, struct rule_key, __u8, RULES_MAX, BPF_F_NO_PREALLOC);
PINNED_MAP(named, LRU_HASH, struct named_key, __u8, NAMED_MAX, 0);
PINNED_MAP(flows, HASH, struct flow_key, struct flow, FLOWS_MAX, BPF_F_NO_PREALLOC);
PINNED_MAP(relays, HASH, struct flow_key, struct flow_key, FLOWS_MAX, BPF_F_NO_PREALLOC);
/* The links that have one of the programs, by ifindex. Only root has this map, so the daemon cannot
 * have a packet sent on any other. The kernel takes a link out of it when that goes. */
struct {
    __uint(type, BPF_MAP_TYPE_DEVMAP_HASH);
    __type(key, __u32);
    __type(value, __u32);
    __uint(max_entries, SLOT_COUNT);
} attached SEC(".maps"); /* datapath.c pins it */

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 2 << 20);
    __uint(pinning, LIBBPF_PIN_BY_NAME);
} events SEC(".maps");
