/* A connected byte stream, plain or inside TLS (common/tls/session.h), used from tasks. One task
 * may read while another writes. A peer that has gone is ERROR_UNAVAILABLE. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "common/loop/task.h"

struct transport;

/* None of these waits. They return a count, or -1 with errno set; with EAGAIN, *wait_for is
 * EV_READ or EV_WRITE. A write that gave EAGAIN is repeated with the same bytes. */
struct transport_ops {
    ssize_t (*read)(struct transport *, void *data, size_t size, short *wait_for);
    ssize_t (*write)(struct transport *, const struct iovec *parts, int count, short *wait_for);
    void (*end_writing)(struct transport *);
    /* Optional: frees `state`. */
    void (*release)(struct transport *);
};

struct transport {
    int fd;
    const struct transport_ops *ops;
    void *state; /* NULL while the stream is plain */
    char *unread;
    size_t unread_at, unread_size;
    struct task_signal readable;
    struct event *watch; /* stays in the loop between waits, which then need no system call */
    bool watching, reader_waits;
    bool drained; /* the last read of the socket left nothing in it */
    bool broken;  /* a write has taken its TCP socket's error, which poll no longer shows */
    bool reads_refused, aborted;
    unsigned calls_since_wait;
};

/* Takes over a connected, non-blocking socket. */
struct transport *transport_new(int fd);
/* Closes it. No task may be using it. Takes NULL. */
void transport_free(struct transport *transport);

static inline void cleanup_transport(struct transport **transport)
{
    transport_free(*transport);
}

#define auto_transport auto_cleanup(cleanup_transport)

/* Waits. Up to `size` bytes: the count, 0 at the end, or -1. */
ssize_t transport_read(struct transport *transport, void *data, size_t size, int64_t timeout_ms,
                       struct error *err);
/* Puts bytes back, to be read before any others. */
void transport_unread(struct transport *transport, const void *data, size_t size);

/* While set, reads fail (ERROR_CANCELLED), one that is waiting too. No byte is lost. */
void transport_refuse_reads(struct transport *transport, bool refuse);
/* Whether it is open and has nothing to read. Does not wait. */
bool transport_quiet(struct transport *transport);

/* These wait until all is written, and fail if the peer takes nothing for `timeout_ms`. The second
 * uses up `parts`. */
bool transport_write(struct transport *transport, const void *data, size_t size, int64_t timeout_ms,
                     struct error *err);
bool transport_write_parts(struct transport *transport, struct iovec *parts, int count,
                           int64_t timeout_ms, struct error *err);

/* Writes `size` bytes of `source` to a plain transport without copying them: from *offset of a
 * regular file, or with `offset` NULL from a pipe that holds them already. */
bool transport_write_from(struct transport *transport, int source, off_t *offset, uint64_t size,
                          int64_t timeout_ms, struct error *err);
/* As transport_read, from a plain transport into an empty pipe. */
ssize_t transport_read_into(struct transport *transport, int pipe, size_t size, int64_t timeout_ms,
                            struct error *err);

/* Makes every read and write end at once, those that are waiting too. */
void transport_abort(struct transport *transport);

/* Writes bytes that came from `from`, with no time-out. Nothing reads `from` meanwhile, so a write
 * that is stuck looks at it now and then, and aborts both once poll has one of `gone` for it. */
bool transport_pass_on(struct transport *from, short gone, struct transport *to, const void *data,
                       size_t size);

/* Copies both ways, passing on each end of input, and waits until both ways are done or one fails.
 * `counts` may be NULL; it gets the bytes read from `a` and from `b`. */
void transport_join(struct transport *a, struct transport *b, uint64_t counts[2]);
