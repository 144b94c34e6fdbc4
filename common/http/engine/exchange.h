/* What server.h's calls and the two protocols under them share. Private to common/http. */
#pragma once

#include "common/http/engine/room.h"
#include "common/http/server.h"
#include "common/http/tcp.h"

struct http_server {
    http_handler *handler;
    void *context;
    struct http_limits limits; /* complete and scaled */
    struct room room;
};

/* One client's connection, in either protocol. */
struct http_connection {
    struct http_server *server;
    struct transport *transport;
    void *context;
    char peer[TCP_ADDRESS_SIZE];
    /* room.c's. If the server had no place for it, `surplus` is the timer that cuts it off. */
    struct event *surplus;
    char client[TCP_ADDRESS_SIZE];
    size_t requests;
    struct client_wait idle;
    bool from_reserve;
    /* While HTTP/1 sets the first, one that is dismissed has its reads refused, not its writes. */
    bool awaits_head, dismissed;
    void *attachment;
    void (*release_attachment)(void *);
};

/* Runs `speak` on the connection, if the server has room for it, and then frees the transport. */
void http_connection_run(struct http_server *server, struct transport *transport, void *context,
                         void (*speak)(struct http_connection *));
void http1_speak(struct http_connection *connection);
void http2_speak(struct http_connection *connection);

struct exchange_ops {
    ssize_t (*read)(struct http_exchange *, void *data, size_t size, struct error *);
    void (*stop_reading)(struct http_exchange *);
    /* Sends the head first unless `head_sent`. */
    bool (*write)(struct http_exchange *, const void *data, size_t size, bool last, struct error *);
    void (*abort)(struct http_exchange *);
    /* The rest are HTTP/1's only. As body_read_into. */
    ssize_t (*read_into)(struct http_exchange *, int pipe, size_t size, struct error *);
    /* Arranges for exchange_lost to be called. */
    void (*watch)(struct http_exchange *);
    /* Ends HTTP on the connection, after a 101. */
    void (*detach)(struct http_exchange *);
};

/* A protocol embeds one, zeroed, and fills `ops`, `connection` and the request's method, target,
 * host, headers, length and upgrade. */
struct http_exchange {
    const struct exchange_ops *ops;
    struct http_connection *connection;
    struct http_request request;
    struct http_headers reply;
    int status;
    int64_t reply_length;
    uint64_t written;
    bool bodiless, head_sent, ended, lost;
    bool expects_continue; /* until the protocol has answered that */
    bool admitted, from_reserve;
    size_t bytes; /* reserved */
    int body_fault;
    void (*notify)(void *);
    void *notify_argument;
    struct exchange_param {
        const char *name, *value;
    } * params;
    size_t param_count;
    char **kept;
    size_t kept_count;
};

/* Runs the handler and completes the reply, or aborts it. With `refusal`, sends that instead. */
void exchange_run(struct http_exchange *exchange, const struct error *refusal);
void exchange_clear(struct http_exchange *exchange);
/* For a protocol whose read has failed with this error. */
void exchange_blame(struct http_exchange *exchange, const struct error *failure);
/* The client has gone. */
void exchange_lost(struct http_exchange *exchange);
/* Frees a heap string with the exchange. Takes NULL. */
const char *exchange_keep(struct http_exchange *exchange, char *text);

/* Whether bodies of known length can move between the socket and another descriptor as they are. */
bool exchange_is_direct(const struct http_exchange *exchange);
/* If so: transport_write_from, as a part of a reply that has a body and a length. */
bool exchange_write_from(struct http_exchange *exchange, int source, off_t *offset, uint64_t size,
                         struct error *err);
