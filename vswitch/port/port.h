/* A port is one machine's link, with its slot in the maps and, once bound, its sandbox and policy.
 * Each is stored in HOME/vswitch/ports/MACHINE, and a new daemon rebuilds the maps from those. */
#pragma once

#include <sys/queue.h>

#include "common/base/rate.h"
#include "common/loop/task.h"
#include "vswitch/bpf/layout.h"
#include "vswitch/datapath/named.h"
#include "vswitch/host/link.h"
#include "vswitch/policy/policy.h"

enum {
    PORT_NAME_SIZE = 65
};

struct port {
    char machine[PORT_NAME_SIZE], sandbox[PORT_NAME_SIZE], team[PORT_NAME_SIZE];
    struct link link;
    uint32_t slot, serial;
    struct policy *policy; /* NULL until it is bound; never NULL afterwards */
    bool released;         /* its machine has gone, and the slot may be another's */
    bool user_mode;        /* it has no link, no slot and no audit log */
    unsigned references, connection_limit;
    LIST_HEAD(, relayed) relayed; /* the flows that the daemon carries */
    /* In progress: those flows, DNS look-ups and inspected requests. */
    unsigned relayed_count, lookups, requests;
    struct task_party *party; /* the tasks that serve those */
    struct named_addresses named;
    struct rate dials; /* of the connections that the daemon makes for it */
};

/* Takes over the ports of an earlier run whose links still exist. Waits. */
bool ports_restore(struct error *err);
/* Removes the stored ports and what is left of their links. */
bool ports_remove_stored(struct error *err);

/* Whether an earlier run stored a port for the machine. Its link may be passing traffic. */
bool port_is_stored(const char *machine);

/* Waits. A machine that has a port already keeps it. */
bool port_attach(const Cube__SwitchAttach *request, struct error *err);
/* Puts a policy in force, atomically. On failure the old one stays. */
bool port_bind(struct port *port, const Cube__SwitchBind *binding, struct error *err);
/* Closes the link to all traffic and forgets the port. */
void port_release(struct port *port);

/* These give NULL if there is none. A port is valid until the next wait, unless it is held. */
struct port *port_by_machine(const char *machine);
/* Bound ones only. */
struct port *port_by_slot(uint32_t slot, uint32_t serial);
/* The owner of the flow behind a packet that came from `peer` to the daemon's `listener` port. */
struct port *port_by_peer(const struct sockaddr_in *peer, uint16_t listener, int protocol,
                          struct flow_key *key, struct flow *flow);
struct port *port_by_sandbox(const char *team, const char *sandbox);
/* The port with the lowest slot above that of `port`, which may be NULL. */
struct port *port_next(const struct port *port);

struct port *port_hold(struct port *port);
/* Takes NULL. */
void port_drop(struct port *port);

static inline void cleanup_port(struct port **port)
{
    port_drop(*port);
}

#define auto_port __attribute__((cleanup(cleanup_port)))
