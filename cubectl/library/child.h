/* The library's side of cube-box: the process, and messages to and from it. Nothing in this folder
 * may use common/, which has global state and aborts when memory runs out. A failure sets errno. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/embedded.pb-c.h"

struct child {
    pid_t pid;
    int socket; /* -1 while there is no process */
};

/* Where cube-box is: in the "bin" beside the folder of this code's library or program. */
bool child_find(char path[PATH_MAX]);
bool child_start(struct child *child, const char *path);
/* Hangs up, and waits until the process has gone. Takes one that has not started. */
void child_end(struct child *child);

/* A request of under 64 bytes is sent in one piece, with nothing that a signal handler may not do.
 */
bool child_send(const struct child *child, const Cube__EmbeddedRequest *request);
bool child_send_fds(const struct child *child, const int fds[3]);
/* NULL with EPIPE if the process has gone. */
Cube__EmbeddedReply *child_receive(const struct child *child);
