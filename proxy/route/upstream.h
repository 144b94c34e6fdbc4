/* Connections into sandboxes, and their keeping between requests. One serves only the client
 * connection that it was dialled for, and only until the sandbox's route is next fetched. */
#pragma once

#include "common/http/server.h"
#include "proxy/route/destination.h"

/* What a request needs of a connection. */
struct errand {
    struct http_exchange *exchange;
    struct destination *destination;
    uint16_t port;
    const char *sender; /* reuse_sender's; with NULL nothing is taken or kept */
    bool repeatable;
};

struct upstream;

/* Of idle connections in all. Until it is set, none is kept. */
void upstream_set_limit(size_t limit);
size_t upstream_kept_count(void);

/* Waits, as destination_dial. */
struct upstream *upstream_dial(const struct errand *errand, struct error *err);
/* A kept one that is open and has nothing to read, or NULL. Its server may yet close it unread. */
struct upstream *upstream_take(const struct errand *errand);
/* Lent. */
struct http_client *upstream_client(const struct upstream *upstream);
/* The head of a reply has come. */
void upstream_answered(struct upstream *upstream);

/* Takes it over: keeps it if it can serve again, or frees it. */
void upstream_keep(struct upstream *upstream, const struct errand *errand);
/* Takes NULL. */
void upstream_free(struct upstream *upstream);
/* Closes those that are kept to a sandbox. None that is in use will be kept. */
void upstream_retire(struct destination *destination);

static inline void cleanup_upstream(struct upstream **upstream)
{
    upstream_free(*upstream);
}

#define auto_upstream auto_cleanup(cleanup_upstream)
