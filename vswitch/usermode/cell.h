/* Where the user-mode stack lives: a network namespace in which every address is local, an empty
 * root, and an id that owns nothing. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* The guest's link: each read or write is one frame behind a virtio header. */
struct cell_wire {
    int fd;
    size_t header_size;
};

/* Moves this process in. With a `pid`, the wire is a new veth to eth0 in that process's network
 * namespace, which needs no /dev/net/tun; otherwise it is `frames`. */
bool cell_enter(pid_t pid, int frames, struct cell_wire *wire, struct error *err);
/* Then leaves it only the system calls of IPv4 sockets. */
bool cell_filter(struct error *err);
