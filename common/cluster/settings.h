/* This machine's place in its cluster: the section [cluster], laid over what `cubectl up --address`
 * or `cubectl join` recorded in HOME/cluster/machine.json. */
#pragma once

#include "common/cluster/peer.h"

struct cluster_settings {
    const char *name;      /* "" unless the machine has joined */
    const char *scheduler; /* its address; "" unless the machine has joined */
    const char *address;   /* the host by which others reach this one; "" in a closed cluster */
    const char *bind;
    int64_t port, node_port;
    int64_t certificate_seconds, silent_seconds, lost_seconds;
};

/* After config_load. */
bool cluster_settings_load(struct error *err);
const struct cluster_settings *cluster_settings(void);
/* Replaces machine.json. `name` and `scheduler` are "" on the control machine. Blocks. */
bool cluster_settings_record(const char *name, const char *scheduler, const char *address,
                             struct error *err);

/* Whether this machine has joined another's cluster. If not, it is the control machine. */
bool cluster_is_joined(void);
/* Whether this machine runs one of our daemons: "cube-proxy". It needs no settings. */
bool cluster_runs(const char *program);
/* HOME/cluster/ROLE/FILE, on the heap. */
char *cluster_role_path(enum peer_role role, const char *file);
