/* Connections between machines: TLS 1.3, with a certificate of the cluster's at each end. A daemon
 * has one identity and at most one port; the first message of a link names the service it is for.
 *
 * A link is a transport. Ending its writing waits, and leaves the TCP connection open, so the peer
 * can tell a half-close from a close. One that ends in any other way fails the peer's read. */
#pragma once

#include "common/cluster/identity.h"
#include "common/http/transport.h"

/* New links use this identity from now on. It is not kept. */
void link_set_identity(const struct identity *identity);

/* Says whether a peer with a valid certificate is still welcome, at either end. Does not wait. */
typedef bool link_judge(const struct peer *peer, struct error *err);

void link_set_judge(link_judge *judge);
/* Cuts the open links whose peers the judge now refuses. */
void link_review(void);

/* Runs in a task. The link is freed when it returns. */
typedef void link_handler(struct transport *link, const struct peer *peer, void *context);

/* Offers a service to the peers that have one of `roles`. */
void link_offer(const char *service, unsigned roles, link_handler *handle, void *context);

/* Returns a socket that leads to the service, or -1. May wait. */
typedef int link_usher(const char *service, const struct peer *peer, struct error *err);
/* Carries the link to that socket, which it closes. The link is freed when it returns. */
typedef void link_relay(struct transport *link, int fd);

/* Offers a service that is at the far end of a socket. The peer's greeting is answered only once
 * `usher` has returned, so a service that is stalled or full does not look ready. */
void link_forward(const char *service, unsigned roles, link_usher *usher, link_relay *relay);

/* Accept links for the life of the process: on a listening socket, or a port of `[cluster] bind`.
 */
void link_serve(int listener);
bool link_listen(int64_t port, struct error *err);

/* Waits. `url` is a peer_url. A peer that is not reached is ERROR_UNAVAILABLE, and a refusal by
 * either end ERROR_FORBIDDEN. */
struct transport *link_open(const char *url, const char *service, int64_t timeout_ms,
                            struct error *err);
/* The same on a socket that is connected to the URL's address already, which it takes. */
typedef struct transport *link_opener(int fd, const char *url, const char *service,
                                      int64_t timeout_ms, struct error *err);
link_opener link_open_on;
/* Has link_open use this for that part. */
void link_set_opener(link_opener *open);
/* As link_open with no identity, to a scheduler whose authority has this fingerprint. */
struct transport *link_open_pinned(const char *url, const char *fingerprint, const char *service,
                                   int64_t timeout_ms, struct error *err);

/* Has the link fail within about `ms` of losing its peer, and drop what it had not delivered. Only
 * for one whose peer always reads. Other links fail after 30 s. */
void link_set_impatient(struct transport *link, int64_t ms);
