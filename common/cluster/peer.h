/* Who is at the other end of a connection, and the URLs that name a daemon on another machine. */
#pragma once

#include "common/base/error.h"

/* Bits, so that a set of roles is one number. */
enum peer_role {
    PEER_STRANGER = 1 << 0, /* showed no certificate; it may only join */
    PEER_LOCAL = 1 << 1,    /* came through a unix socket of this home */
    PEER_SCHEDULER = 1 << 2,
    PEER_NODE = 1 << 3,
    PEER_GATEWAY = 1 << 4,
    PEER_PROXY = 1 << 5,
    PEER_SWITCH = 1 << 6, /* only a local peer is held to it; no certificate has it */
};

/* What a machine can join as: these bits, in order. */
#define peer_foreach_joinable(role)                                                                \
    for (enum peer_role role = PEER_NODE; (role) <= PEER_PROXY; (role) <<= 1)

enum {
    PEER_NAME_MAX = 63,
    PEER_ENROLMENT_SIZE = 33,
    PEER_HOST_MAX = 253,
};

/* The enrolment of the control machine's daemons, and the name of all of them but its node. */
#define PEER_CONTROL "control"

struct peer {
    enum peer_role role;
    char name[PEER_NAME_MAX + 1]; /* its machine's; a node's id */
    /* New at each join and the same through renewals. It is what a revocation names. */
    char enrolment[PEER_ENROLMENT_SIZE];
    /* Of a local peer: the role that its account is held to, or 0 if it may do anything. */
    enum peer_role held_to;
};

extern const struct peer peer_local;

const char *peer_role_name(enum peer_role role);
/* 0 unless it is a role that a certificate can have. */
enum peer_role peer_role_parse(const char *name);

/* ERROR_FORBIDDEN unless the peer is local, or is that node. */
bool peer_speaks_for(const struct peer *peer, const char *node, struct error *err);

/* These fit a config_key. A host is a DNS name or an IP address, and an address is HOST:PORT, with
 * an IPv6 host in brackets. */
bool peer_name_check(const char *name, struct error *err);
bool peer_host_check(const char *host, struct error *err);
bool peer_address_check(const char *address, struct error *err);
/* On the heap. */
char *peer_address(const char *host, int64_t port);
bool peer_address_split(const char *address, char host[PEER_HOST_MAX + 1], int64_t *port,
                        struct error *err);

/* tls://ROLE.NAME@ADDRESS, on the heap. Whoever answers there must prove that role and name. */
char *peer_url(enum peer_role role, const char *name, const char *address);
bool peer_is_url(const char *text);
/* Fills the role and name, and returns the address, which is part of `url`; or NULL. */
const char *peer_url_parse(const char *url, struct peer *peer, struct error *err);
