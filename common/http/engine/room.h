/* What a server has room for: connections, requests and memory. When it is full, whoever has kept
 * it waiting longest gives way, so clients that are merely slow cannot shut the others out. If
 * nobody has, a client address that holds little is served from a reserve. */
#pragma once

#include "common/base/tally.h"
#include "common/http/server.h"

enum {
    /* How long a client may keep a full server waiting. It is counted in ticks of the loop, which
     * slow down when it is the server that is behind. */
    ROOM_GRACE_MS = 1000,
    /* Connections over the limit that are kept for as long as it takes to tell them so. */
    ROOM_SURPLUS_MAX = 1024,
    ROOM_SURPLUS_MS = 5000,
    /* What a request may hold however little memory is left, so that small ones are served. */
    ROOM_OWN_BYTES = 32 << 10,
    /* Of a head: as it came, and twice more if it is passed on. */
    ROOM_HEAD_COPIES = 3,
};

struct http_connection;

/* A time in which only the client can make things go on. Zeroed is not waiting. */
struct client_wait {
    TAILQ_ENTRY(client_wait) link;
    struct client_waits *list;
    struct http_connection *connection;
    struct http_exchange *exchange; /* NULL if the connection has no request in progress */
    int64_t since;                  /* in ticks */
    bool reprieved;
};

TAILQ_HEAD(client_waits, client_wait);

struct room {
    size_t connections, surplus, requests, bytes;
    struct tally client_connections, client_requests;
    struct client_waits idle, stalled, refused; /* oldest first */
    struct event *ticker;                       /* runs while it is over half full */
    int64_t ticks;
};

/* The same words as text and as a reply's body. */
struct room_refusal {
    const char *message, *json;
};

extern const struct room_refusal room_no_connections, room_no_memory, room_no_requests;

void room_init(struct room *room);
void room_clear(struct room *room);

/* False if it must be closed at once. It may be let in as `surplus`, to have its requests refused.
 * After true, room_leave must follow. */
bool room_enter(struct http_connection *connection);
void room_leave(struct http_connection *connection);

/* NULL if the request may run. */
const struct room_refusal *room_admit(struct http_exchange *exchange);
/* Gives back its place and all that it has reserved. May be repeated. */
void room_release(struct http_exchange *exchange);

void client_wait_begin(struct client_wait *wait, struct http_exchange *exchange);
void client_wait_end(struct client_wait *wait);

/* To the end of the scope, the exchange waits for its client. */
#define awaiting_client(exchange)                                                                  \
    auto_cleanup(client_wait_end) struct client_wait wait_ = {0};                                  \
    client_wait_begin(&wait_, exchange)
