/* What passes between the daemon and its root helper. They are one program, so these go as they are
 * in memory, on a SOCK_SEQPACKET socket. */
#pragma once

#include "vswitch/host/conntrack.h"
#include "vswitch/host/link.h"

/* The helper speaks first: a struct error, with the maps attached if its code is ERROR_NONE. */
struct root_request {
    enum {
        ROOT_CONNECT_LINK, /* it brings a socket for the struct root_answer */
        ROOT_RESET_GUEST,  /* this and the next have no answer */
        ROOT_UNTRACK,
    } kind;
    struct link link;
    pid_t pid;
    struct port_state port;
    struct flow_key key;
    struct flow flow;
    struct flow_key ended[CONNTRACK_BATCH_MAX];
    size_t ended_count;
};

struct root_answer {
    struct error outcome;
    unsigned ifindex;
};
