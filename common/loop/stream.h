/* Non-blocking sockets and pipes, used from a task. Reads and writes wait, each for at most
 * `timeout_ms` in all (ERROR_TIMEOUT). A peer that has gone is ERROR_UNAVAILABLE. */
#pragma once

#include <sys/types.h>

#include "common/base/message.h"
#include "common/loop/task.h"

/* Both return a non-blocking, close-on-exec socket, or -1. The path may be of any length. Listening
 * replaces a stale socket file. Connecting waits while the listener's backlog is full. */
int stream_listen(const char *path, struct error *err);
int stream_connect(const char *path, int64_t timeout_ms, struct error *err);
/* The same, but that from Linux 6.16 the peer cannot send descriptors. Even one that is not asked
 * for is closed by the reader, and closing can block for as long as the sender has arranged. */
int stream_connect_untrusted(const char *path, int64_t timeout_ms, struct error *err);

/* For ever after, runs `serve` in a new task for each connection to `listener`. The descriptor is
 * `serve`'s to close. One that no task can be made for is closed. Pauses when descriptors run out.
 */
void stream_serve(int listener, void (*serve)(int fd, void *context), void *context);
/* For a daemon, whose listeners never block: has them take many connections at a turn, and keeps a
 * descriptor back with which to close those that come when there is no other. */
void stream_expect_crowds(void);

/* Up to `size` bytes: the count, 0 at the end, or -1. */
ssize_t stream_read_some(int fd, void *data, size_t size, int64_t timeout_ms, struct error *err);
bool stream_read(int fd, void *data, size_t size, int64_t timeout_ms, struct error *err);
bool stream_write(int fd, const void *data, size_t size, int64_t timeout_ms, struct error *err);

/* A message is its length, in four bytes with the most significant first, and its wire form. */
bool stream_write_message(int fd, const void *message, int64_t timeout_ms, struct error *err);
void *stream_read_message(int fd, const ProtobufCMessageDescriptor *type, size_t max_size,
                          int64_t timeout_ms, struct error *err);
/* Its check of the length, for readers of their own. */
bool stream_message_fits(const ProtobufCMessageDescriptor *type, size_t size, size_t max_size,
                         struct error *err);

enum {
    STREAM_FDS_MAX = 64
};

/* `size` bytes, at least one, with descriptors attached. The sender keeps its own. */
bool stream_write_fds(int fd, const void *data, size_t size, const int *fds, size_t fd_count,
                      int64_t timeout_ms, struct error *err);
/* *fd_count is the room in `fds` and becomes the number received. On failure none is left open. */
bool stream_read_fds(int fd, void *data, size_t size, int *fds, size_t *fd_count,
                     int64_t timeout_ms, struct error *err);
