/* The host's connection tracking. An entry there can outlast its flow by days, and the table is one
 * for the whole host, so the switch removes those of the flows that it has forgotten. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "vswitch/bpf/layout.h"

enum {
    CONNTRACK_BATCH_MAX = 64
};

/* The flows are as the host sees them. Takes those that have no entry. Needs root, and blocks. */
bool conntrack_remove(const struct flow_key *flows, size_t count, struct error *err);
