/* The host's way into a sandbox. A channel is the path of a unix socket: the agent's own listener
 * for a container, and for a microVM the VMM's, which joins each connection to CHANNEL_VSOCK_PORT
 * in the guest with no handshake of its own. proto/agent.proto has the messages.
 *
 * Every call waits. Time-outs are as given, not scaled. An agent that cannot be reached, or that
 * hangs up, is ERROR_UNAVAILABLE. Whatever an agent sends is bounded, and is still a guest's word.
 */
#pragma once

#include "common/loop/stream.h"
#include "proto/agent.pb-c.h"

#define ENVD_VERSION "0.6.4"

enum {
    CHANNEL_VSOCK_PORT = 1024,
    CHANNEL_ENVD_PORT = 49983,
    CHANNEL_PARK_END = -1,
    CHANNEL_MESSAGE_MAX = 32 << 20, /* a call or its reply */
    CHANNEL_CHUNK_MAX = 256 << 10,  /* the data of a chunk or an event */
    CHANNEL_ERROR_MAX = 4096,       /* a message that holds no more than an error */
};

/* A non-blocking socket joined to a TCP port inside the sandbox, or -1. */
int channel_dial(const char *channel, uint16_t port, int64_t timeout_ms, struct error *err);
/* Whether a dial failed because nothing listens on the port. */
bool channel_port_closed(const struct error *err);

/* Calls a method of the service Agent. `request` may be NULL for Empty. `reply` is the address of a
 * pointer to the method's output message, which the caller frees (auto_message), or NULL. */
bool channel_call(const char *channel, const char *method, const void *request, void *reply,
                  int64_t timeout_ms, struct error *err);
/* The same for a method that goes on after its reply. Returns the connection, or -1. */
int channel_open(const char *channel, const char *method, const void *request, void *reply,
                 int64_t timeout_ms, struct error *err);

/* Takes the next bytes of a stream. It may wait. */
typedef bool channel_sink(const void *data, size_t size, void *context, struct error *err);

/* Runs a command to its end; a status other than 0 is not a failure. `output`, which may be NULL,
 * gets both of its streams. The time-out is for the whole, and kills a command that is not
 * detached. */
bool channel_exec(const char *channel, const Cube__AgentExec *command, channel_sink *output,
                  void *context, int *status, int64_t timeout_ms, struct error *err);

/* Streams of chunks. Each time-out is for one chunk. */
bool channel_send(int fd, const void *data, size_t size, int64_t timeout_ms, struct error *err);
/* `failure` is NULL if the stream is whole. */
bool channel_send_end(int fd, const struct error *failure, int64_t timeout_ms, struct error *err);
/* Gives `sink` a whole stream. One that was cut short fails with the sender's cause. */
bool channel_receive(int fd, channel_sink *sink, void *context, int64_t timeout_ms,
                     struct error *err);

/* Sends a ChannelReply: `failure` unless that is NULL, else `body`, which may be NULL too. */
bool channel_write_reply(int fd, const void *body, const struct error *failure, int64_t timeout_ms,
                         struct error *err);
/* Reads one that has no body, and fails with its error if it has one. */
bool channel_read_reply(int fd, int64_t timeout_ms, struct error *err);
/* The two without the I/O. The reply points into `failure`, which may be NULL. */
Cube__ChannelReply channel_reply_of(const struct error *failure);
bool channel_check_reply(const Cube__ChannelReply *reply, struct error *err);
