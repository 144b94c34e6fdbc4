/* The host's side of the agent's Park. CRIU cannot save a process that holds a socket of another
 * network namespace, as the agent's listener and connections are, so they wait here meanwhile.
 *
 * For helpers only: the agent can make any of these block. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct parked {
    int32_t number; /* in the agent */
    int fd;
};

struct parking {
    int32_t door_number;
    int door;
    struct parked *parked;
    size_t count;
};

/* Has the agent, which is process `pid`, hand its descriptors over. Call parking_return whether or
 * not this fails. */
bool parking_take(struct parking *parking, const char *channel, pid_t pid, struct error *err);
/* Opens the door of a restored agent, which had `door_number` when it was saved. */
bool parking_open(struct parking *parking, pid_t pid, struct error *err);
/* Gives the agent what is parked, and lets it go on. */
bool parking_return(const struct parking *parking, struct error *err);

/* A copy of another process's descriptor, or -1. */
int parking_copy_fd(pid_t pid, int number, struct error *err);
