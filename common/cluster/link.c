#include "common/cluster/link.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/share.h"
#include "common/base/tally.h"
#include "common/base/text.h"
#include "common/cluster/dial.h"
#include "common/cluster/settings.h"
#include "common/cluster/watch.h"
#include "common/cluster/wire.h"
#include "common/http/tcp.h"
#include "common/loop/stream.h"
#include "common/tls/session.h"
#include "proto/cluster.pb-c.h"

enum {
    VERSION = 1,
    OPEN_SIZE_MAX = 256,
    GREETING_TIMEOUT_MS = 10000,
    /* Connections that have not proved who they are. */
    STRANGERS_MAX = 1024,
};

struct offer {
    unsigned roles;
    link_handler *handle;
    void *context;
    /* Or else: */
    link_usher *usher;
    link_relay *relay;
};

static SSL_CTX *context;
static link_judge *judge;
static link_opener *opener = link_open_on;
static struct table offers;
static size_t strangers;
static struct tally strangers_by_client;

void link_set_identity(const struct identity *identity)
{
    SSL_CTX *next = tls_mutual_context();
    /* The authority is sent too, for a machine that knows only its fingerprint. */
    if (!SSL_CTX_use_certificate(next, identity->own.x509) ||
        !SSL_CTX_use_PrivateKey(next, identity->own.key) ||
        !SSL_CTX_add1_chain_cert(next, identity->authority) ||
        !X509_STORE_add_cert(SSL_CTX_get_cert_store(next), identity->authority))
        abort();
    SSL_CTX_free(context);
    context = next;
}

void link_set_judge(link_judge *function)
{
    judge = function;
}

void link_review(void)
{
    watch_review(judge);
}

void link_offer(const char *service, unsigned roles, link_handler *handle, void *argument)
{
    struct offer offer = {.roles = roles, .handle = handle, .context = argument};
    free(table_put(&offers, service, xmemdup(&offer, sizeof(offer))));
}

void link_forward(const char *service, unsigned roles, link_usher *usher, link_relay *relay)
{
    struct offer offer = {.roles = roles, .usher = usher, .relay = relay};
    free(table_put(&offers, service, xmemdup(&offer, sizeof(offer))));
}

/* After a handshake, which has verified the certificate if there is one. */
static bool identify(struct transport *link, struct peer *peer, struct error *err)
{
    const X509 *x509 = SSL_get0_peer_certificate(tls_session(link));
    *peer = (struct peer){.role = PEER_STRANGER};
    if (x509 && !identity_subject(x509, peer))
        return error_set(err, ERROR_FORBIDDEN, "the certificate is not a daemon's");
    watch_add(link, peer);
    return true;
}

static bool is_welcome(const struct peer *peer, struct error *err)
{
    return peer->role == PEER_STRANGER || !judge || judge(peer, err);
}

static const struct offer *find_offer(const Cube__LinkOpen *open, const struct peer *peer,
                                      struct error *err)
{
    const struct offer *offer = table_get(&offers, open->service);
    if (open->version != VERSION)
        error_format(err, ERROR_UNSUPPORTED, "this daemon speaks version %d, not %u", VERSION,
                     open->version);
    else if (!offer || !(offer->roles & peer->role))
        error_format(err, ERROR_FORBIDDEN, "'%s' is not offered to a %s", open->service,
                     peer_role_name(peer->role));
    else if (is_welcome(peer, err))
        return offer;
    return NULL;
}

static const struct offer *greet(struct transport *link, struct peer *peer, int *onward,
                                 struct error *err)
{
    int64_t timeout_ms = GREETING_TIMEOUT_MS * time_scale();
    if (!tls_accept(link, context, timeout_ms, err) || !identify(link, peer, err))
        return NULL;
    auto_message Cube__LinkOpen *open =
        wire_read_message(link, &cube__link_open__descriptor, OPEN_SIZE_MAX, timeout_ms, err);
    if (!open)
        return NULL;
    const struct offer *offer = find_offer(open, peer, err);
    if (offer && offer->usher && (*onward = offer->usher(open->service, peer, err)) < 0)
        offer = NULL;
    return wire_write_reply(link, NULL, offer ? NULL : err, timeout_ms) ? offer : NULL;
}

static bool let_stranger_in(const char *client)
{
    if (strangers >= STRANGERS_MAX &&
        !share_has_reserve(tally_of(&strangers_by_client, client), strangers, STRANGERS_MAX))
        return false;
    strangers++;
    tally_add(&strangers_by_client, client);
    return true;
}

static void let_stranger_go(const char *client)
{
    strangers--;
    tally_subtract(&strangers_by_client, client);
}

static void accept_link(int fd, void *unused)
{
    (void)unused;
    auto_transport struct transport *link = transport_new(fd);
    char from[TCP_ADDRESS_SIZE], client[TCP_ADDRESS_SIZE];
    tcp_peer(fd, from);
    tcp_client_of(from, client);
    if (!context || !let_stranger_in(client))
        return;
    struct peer peer = {.role = PEER_STRANGER};
    struct error err = {0};
    auto_close int onward = -1;
    const struct offer *offer = greet(link, &peer, &onward, &err);
    bool proved = peer.role != PEER_STRANGER;
    if (proved)
        let_stranger_go(client);
    if (offer && offer->relay)
        offer->relay(link, take_fd(&onward));
    else if (offer)
        offer->handle(link, &peer, offer->context);
    else
        log_debug("refused a connection from %s: %s", from, err.message);
    if (!proved)
        let_stranger_go(client);
}

void link_serve(int listener)
{
    stream_serve(listener, accept_link, NULL);
}

bool link_listen(int64_t port, struct error *err)
{
    auto_free char *address = peer_address(cluster_settings()->bind, port);
    int fd = tcp_listen(address, err);
    if (fd >= 0)
        link_serve(fd);
    return fd >= 0;
}

static bool shake_hands(struct transport *link, SSL_CTX *tls, const char *address, int64_t deadline,
                        struct error *err)
{
    if (tls_connect_mutual(link, tls, deadline_left(deadline), err))
        return true;
    long verdict = SSL_get_verify_result(tls_session(link));
    if (verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN)
        error_format(err, ERROR_FORBIDDEN, "the daemon at %s belongs to another cluster", address);
    return false;
}

static bool check_answerer(struct transport *link, const struct peer *wanted, struct error *err)
{
    struct peer peer;
    if (!identify(link, &peer, err))
        return false;
    if (peer.role != wanted->role || !text_equal(peer.name, wanted->name))
        return error_set(err, ERROR_FORBIDDEN, "%s %s answered in place of %s %s",
                         peer_role_name(peer.role), peer.name, peer_role_name(wanted->role),
                         wanted->name);
    return is_welcome(&peer, err);
}

/* With no errno, which callers could take for that of a port in a sandbox. */
static void fail_to_open(const struct error *cause, struct error *err)
{
    error_format(err, cause->code == ERROR_FORBIDDEN ? cause->code : ERROR_UNAVAILABLE, "%s",
                 cause->message);
}

static int dial(const char *url, int64_t timeout_ms, struct error *err)
{
    struct error cause = {0};
    const char *address = peer_url_parse(url, &(struct peer){0}, err);
    int fd = address ? dial_address(address, timeout_ms, &cause) : -1;
    if (address && fd < 0)
        fail_to_open(&cause, err);
    return fd;
}

static struct transport *open_with(SSL_CTX *tls, int fd, const char *url, const char *service,
                                   int64_t deadline, struct error *err)
{
    auto_transport struct transport *link = transport_new(fd);
    Cube__LinkOpen open = CUBE__LINK_OPEN__INIT;
    open.version = VERSION;
    open.service = (char *)service;
    struct peer wanted;
    struct error cause = {0};
    const char *address = peer_url_parse(url, &wanted, &cause);
    if (address && shake_hands(link, tls, address, deadline, &cause) &&
        check_answerer(link, &wanted, &cause) &&
        wire_write_message(link, &open, deadline_left(deadline), &cause) &&
        wire_read_reply(link, NULL, NULL, deadline_left(deadline), &cause))
        return take_pointer(&link);
    fail_to_open(&cause, err);
    return NULL;
}

struct transport *link_open_on(int fd, const char *url, const char *service, int64_t timeout_ms,
                               struct error *err)
{
    return open_with(context, fd, url, service, deadline_after(timeout_ms), err);
}

void link_set_opener(link_opener *open)
{
    opener = open;
}

struct transport *link_open(const char *url, const char *service, int64_t timeout_ms,
                            struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    int fd = -1;
    if (!context)
        error_format(err, ERROR_UNAVAILABLE, "this daemon has no certificate of the cluster's yet");
    else if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
        error_format(err, ERROR_FORBIDDEN, "this machine's certificate has expired; join it again");
    else
        fd = dial(url, timeout_ms, err);
    return fd < 0 ? NULL : opener(fd, url, service, deadline_left(deadline), err);
}

/* Trusts the one certificate of those sent that has the fingerprint, and verifies as usual. */
static int verify_pinned(X509_STORE_CTX *verification, void *fingerprint)
{
    STACK_OF(X509) *sent = X509_STORE_CTX_get0_untrusted(verification);
    for (int i = 0; i < sk_X509_num(sent); i++) {
        char found[DIGEST_TEXT_SIZE];
        identity_fingerprint(sk_X509_value(sent, i), found);
        if (text_equal(found, fingerprint))
            X509_STORE_add_cert(X509_STORE_CTX_get0_store(verification), sk_X509_value(sent, i));
    }
    return X509_verify_cert(verification) > 0;
}

struct transport *link_open_pinned(const char *url, const char *fingerprint, const char *service,
                                   int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    int fd = dial(url, timeout_ms, err);
    if (fd < 0)
        return NULL;
    SSL_CTX *pinned = tls_mutual_context();
    SSL_CTX_set_cert_verify_callback(pinned, verify_pinned, (void *)fingerprint);
    struct transport *link = open_with(pinned, fd, url, service, deadline, err);
    SSL_CTX_free(pinned);
    return link;
}
