/* Notices that a socket's peer has closed or reset it, without reading from it. libevent's
 * EV_CLOSED misses a reset and then spins, so this keeps an epoll set of its own. */
#pragma once

#include <stdbool.h>

/* Zeroed is not watching. */
struct hangup {
    bool watching;
    int fd;
    void (*notify)(void *);
    void *argument;
};

/* The loop calls `notify` at most once. */
void hangup_watch(struct hangup *hangup, int fd, void (*notify)(void *), void *argument);
/* Must come before the socket is closed. */
void hangup_cancel(struct hangup *hangup);
