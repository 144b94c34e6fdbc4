/* One vsock connection: a host socket on one side, packets on the other. It keeps the protocol's
 * state and flow control, and knows nothing of queues. */
#pragma once

#include <linux/virtio_vsock.h>
#include <sys/queue.h>

#include "common/loop/loop.h"
#include "hypervisor/memory/scatter.h"

/* The guest's credit is the most that is held for a host socket that does not read, and the kernel
 * holds about as much again. All of it counts as the VMM's memory, so only a few get much. */
enum {
    CONNECTION_BUFFER_SIZE = 256 * 1024,
    CONNECTION_NARROW_SIZE = 4096,
    /* Half go to the first comers, and half to those that turn out to carry more. */
    CONNECTION_WIDE_MAX = 64,
};

struct connection {
    TAILQ_ENTRY(connection) link;
    uint32_t port; /* the host's */
    int fd;
    void (*wake)(void *context);
    void *context;
    struct event *read_event, *write_event;

    enum {
        CONNECTION_NEW,
        CONNECTION_REQUESTED,
        CONNECTION_OPEN,
        /* The guest is out of it. The backlog is still to be written. */
        CONNECTION_ENDED,
    } state;
    /* It has ended, and the guest has yet to be sent a reset. The owner clears this. */
    bool reset_due;
    /* VIRTIO_VSOCK_SHUTDOWN_* of each side, and those that the other has been told of. */
    uint32_t host_shutdown, host_shutdown_told, guest_shutdown, guest_shutdown_told;

    /* To the guest. Counts wrap. */
    bool readable;
    uint32_t sent, guest_consumed, guest_buffer_size;
    /* From the guest. */
    struct evbuffer *backlog;
    bool wide;
    size_t *wide_count;
    uint32_t forwarded, forwarded_told;
    bool credit_requested;
};

/* Takes a socket that does not block. `wake` is called from the loop when there may be a packet
 * for the guest, or the connection may have finished. `wide_count` is shared by a device's
 * connections. */
struct connection *connection_new(int fd, uint32_t port, size_t *wide_count, void (*wake)(void *),
                                  void *context);
void connection_free(struct connection *connection);

/* Acts on a packet from the guest. `payload` has the length that the header gives. */
void connection_receive(struct connection *connection, const struct virtio_vsock_hdr *header,
                        struct scatter *payload);
/* Whether connection_produce is worth calling. */
bool connection_has_packet(const struct connection *connection);
/* Fills in the operation, flags, length and credit of the next packet for the guest, with its data
 * in `room`. False if there is none after all. */
bool connection_produce(struct connection *connection, struct virtio_vsock_hdr *header,
                        struct scatter *room);

/* Ends it, with a reset to the guest if that knows of it. */
void connection_end(struct connection *connection);
/* Whether it has ended and has nothing left for the host. */
bool connection_finished(const struct connection *connection);
