/* The machines that have joined, and those that were removed. */
#pragma once

#include "common/base/table.h"
#include "common/cluster/peer.h"
#include "proto/cluster.pb-c.h"
#include "scheduler/store/store.h"

enum {
    ROSTER_MAX = 8192
};

struct member {
    char name[PEER_NAME_MAX + 1], enrolment[PEER_ENROLMENT_SIZE];
    unsigned roles;
    /* Milliseconds since 1970. */
    int64_t joined_at;
    int64_t expires_at; /* when the last of its certificates ends */
    int64_t seen_at;    /* 0 if it has not called since the scheduler started */
};

bool roster_start(struct error *err);

/* These three are to be read until the next wait. */
struct member *roster_find(const char *name);
/* Every struct member by name. */
const struct table *roster_table(void);
const Cube__Revocations *roster_revocations(void);

/* The scheduler's link_judge: only those on the roster are welcome. */
bool roster_judge(const struct peer *peer, struct error *err);

/* These wait. Both revoke a member that has the name, and cut its connections. `also` is done in
 * the same transaction. */
bool roster_add(const struct member *member, const struct store_statement *also, struct error *err);
bool roster_remove(const char *name, struct error *err);
/* Notes that a member is about to get a certificate that ends then. Waits. */
bool roster_extend(const struct peer *peer, int64_t expires_at, struct error *err);
