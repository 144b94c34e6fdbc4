/* The host's end of a sandbox's link. */
#pragma once

#include <net/if.h>
#include <sys/types.h>

#include "common/base/error.h"

/* What the name of every sandbox's link starts with. */
#define LINK_PREFIX "cb-"

struct link {
    char name[IFNAMSIZ];
    unsigned ifindex;
};

/* Puts the eBPF program on the link called link->name, and only then brings it up. Unless
 * `namespace` is -1 it first makes the link: a veth that leads to a ready eth0 there. Waits. */
bool link_connect(struct link *link, int namespace, struct error *err);
bool link_exists(const struct link *link);
/* Keeps the host from speaking IPv6 on a link of ours. Blocks. */
void link_silence(const char *name);

#define GUEST_LINK "eth0"

/* Gives GUEST_LINK in that network namespace its address and route. Blocks. */
bool link_configure_guest(int namespace, struct error *err);
