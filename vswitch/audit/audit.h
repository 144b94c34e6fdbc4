/* Turns flows and the eBPF programs' events into audit records, and retires flows. Nothing here
 * waits. */
#pragma once

#include "common/net/record.h"
#include "vswitch/port/port.h"

/* A record with room for its texts. */
struct audit_entry {
    int64_t time_ms;
    const char *protocol;
    uint32_t address; /* 0 for none */
    uint16_t port;
    char host[DOMAIN_SIZE];
    struct verdict verdict;
    uint64_t sent, received;
    char error[256];
};

bool audit_start(struct error *err);

/* An entry for a flow's destination, dated `started_ns` on the monotonic clock. */
struct audit_entry audit_entry_of(const struct flow_key *key, uint64_t started_ns);
void audit_write(const struct port *port, const struct audit_entry *entry);
/* Appends the entry to a JSON array. */
void audit_list(json_t *records, const struct audit_entry *entry, bool open);

/* Records what the programs have reported since the last call. */
void audit_collect(void);
/* Records and removes the flows that have expired, and notes how many records had no room. */
void audit_sweep(void);
/* After a change of policy from `old`: ends the port's direct flows that the new one forbids. */
void audit_review(const struct port *port, const struct policy *old);
/* Keeps a port that is being released until the next sweep, which records its last flows. */
void audit_retire(struct port *port);
/* Appends the port's direct flows that are still in the table to a JSON array. */
void audit_list_flows(const struct port *port, json_t *records);
