/* A flow that the daemon carries: counted, judged again when the policy changes, and recorded. */
#pragma once

#include "vswitch/audit/audit.h"
#include "vswitch/egress/route.h"

enum {
    RELAYED_MAX = 5000 /* for the node; each takes three descriptors */
};

struct relayed {
    LIST_ENTRY(relayed) entry;
    struct port *port; /* held */
    struct flow_key key;
    struct audit_entry record;
    struct route route; /* its verdict is not "allowed" until one has been chosen */
    bool cut;
    /* Ends whatever the carrying task is waiting for. It must not wait itself. */
    void (*interrupt)(struct relayed *relayed);
};

/* Fills in all but `interrupt`. False if there is no room for the flow. Otherwise relayed_end must
 * follow. */
bool relayed_begin(struct relayed *relayed, struct port *port, const struct flow_key *key,
                   uint64_t started_ns);
/* Takes a route, and returns whether it is allowed. */
bool relayed_choose(struct relayed *relayed, const struct route *route);
void relayed_note_failure(struct relayed *relayed, const struct error *err);
void relayed_end(struct relayed *relayed);

/* After a change of policy from `old`: ends the port's flows that the new one forbids. */
void relayed_review(struct port *port, const struct policy *old);
void relayed_cut_all(struct port *port);
/* Appends the port's flows to a JSON array. */
void relayed_list(const struct port *port, json_t *records);
