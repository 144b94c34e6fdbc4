/* A node's, gateway's or proxy's part in its cluster: its connection to the scheduler and, if the
 * cluster has several machines, its identity, which it renews, and the list of revoked machines. */
#pragma once

#include "common/cluster/settings.h"
#include "common/rpc/client.h"
#include "proto/cluster.pb-c.h"

/* After cluster_settings_load. On a joined machine it reads HOME/cluster/ROLE. On the control
 * machine the identity stays in memory, and is issued for `name`. May wait. */
bool member_start(enum peer_role role, const char *name, struct error *err);

/* After that. Never NULL, and never freed. */
struct rpc_client *member_scheduler(void);
/* The scheduler's peer_url, or NULL on the control machine. */
const char *member_scheduler_url(void);

/* For a daemon that has other processes do its links' TLS. `changed` runs in a task of its own
 * after each change to the next two. Both are on the heap: "" and NULL while there is none. */
void member_on_change(void (*changed)(void *unused));
char *member_identity_text(void);
Cube__Revocations *member_copy_revocations(void);
/* In such a process: takes them up, and cuts the links of those that are revoked. */
bool member_stand_in(const char *identity, const Cube__Revocations *revocations, struct error *err);
