/* The eBPF programs and their pinned maps. */
#pragma once

#include "common/base/error.h"
#include "vswitch/bpf/layout.h"

struct datapath {
    /* Shared memory, which the programs read as it is written. */
    struct switch_state *state;
    struct port_state *ports; /* by slot */
    /* Descriptors of the maps. */
    int links, rules, named, flows, relays, events;
    /* Root's alone: those of the programs, and of the map of the links that have one. */
    int from_guest, to_guest, attached;
};

extern struct datapath datapath;

/* Loads the programs, with the maps that an earlier run pinned if they are still there. Blocks. */
bool datapath_load(struct error *err);

enum {
    DATAPATH_MAP_COUNT = 8
};

/* The loaded maps' descriptors. With those, a process that has no privilege can use all but the
 * programs. */
const int *datapath_maps(void);
bool datapath_adopt(const int maps[DATAPATH_MAP_COUNT], struct error *err);

/* Removes the pins. The maps go with the last link that uses them. */
bool datapath_unpin(struct error *err);

/* These put a program on a link, atomically in place of an earlier one. They block, and are safe on
 * any thread. */
bool datapath_attach_guest(unsigned ifindex, struct error *err);
bool datapath_attach_gateway(unsigned ifindex, struct error *err);

/* A number that is not zero and has not been given out lately, for a serial or a policy. */
uint32_t datapath_next_id(void);
/* A slot's node-local address, in host byte order. */
uint32_t datapath_address(uint32_t slot);
