#include "common/cluster/watch.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/err.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/tls/session.h"

enum {
    PATIENCE_MS = 30000,
    PATROL_MS = 5000,
    KEEPALIVE_PROBES = 4,
};

struct watched {
    LIST_ENTRY(watched) all;
    struct transport *link;
    struct peer peer;
    const struct transport_ops *tls;
    struct transport_ops ops;
};

static LIST_HEAD(, watched) links;

/* What has not left yet is dropped, and so cannot arrive long after it was given up. */
static void cut(struct transport *link)
{
    setsockopt(link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    transport_abort(link);
}

static struct tcp_info info_of(const struct transport *link)
{
    struct tcp_info info = {0};
    getsockopt(link->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

/* Keep-alive probes stop while data is unacknowledged, and TCP then tries for a quarter of an hour.
 * TCP_USER_TIMEOUT would also end a link whose peer only reads slowly. */
static bool is_stranded(const struct transport *link)
{
    struct tcp_info info = info_of(link);
    return (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
           MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) > PATIENCE_MS * time_scale();
}

static void patrol(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(PATROL_MS);
        struct watched *watched;
        LIST_FOREACH (watched, &links, all)
            if (is_stranded(watched->link))
                cut(watched->link);
    }
}

static void end_writing(struct transport *link)
{
    SSL *ssl = tls_session(link);
    int result;
    do {
        ERR_clear_error();
        result = SSL_shutdown(ssl);
    } while (result < 0 && SSL_get_error(ssl, result) == SSL_ERROR_WANT_WRITE &&
             task_wait_fd(link->fd, EV_WRITE, TASK_FOREVER));
    ERR_clear_error();
}

static void release(struct transport *link)
{
    auto_free struct watched *watched = container_of(link->ops, struct watched, ops);
    /* Its end would wait behind what the peer does not read. The FIN counts as a byte. */
    if (link->aborted && info_of(link).tcpi_notsent_bytes > 1)
        cut(link);
    LIST_REMOVE(watched, all);
    link->ops = watched->tls;
    link->ops->release(link);
}

static void set_option(const struct transport *link, int name, int64_t value)
{
    setsockopt(link->fd, IPPROTO_TCP, name, &(int){(int)value}, sizeof(int));
}

static void keep_alive(const struct transport *link, int64_t patience_ms)
{
    int64_t step = MAX(patience_ms / 1000 / (KEEPALIVE_PROBES + 1), 1);
    set_option(link, TCP_KEEPIDLE, step);
    set_option(link, TCP_KEEPINTVL, step);
    set_option(link, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

void link_set_impatient(struct transport *link, int64_t ms)
{
    keep_alive(link, ms);
    set_option(link, TCP_USER_TIMEOUT, ms);
}

void watch_add(struct transport *link, const struct peer *peer)
{
    static bool patrolling;
    if (!patrolling && task_inside()) {
        patrolling = true;
        task_start(patrol, NULL);
    }
    struct watched *watched = xnew(struct watched);
    *watched = (struct watched){.link = link, .peer = *peer, .tls = link->ops, .ops = *link->ops};
    watched->ops.end_writing = end_writing;
    watched->ops.release = release;
    link->ops = &watched->ops;
    LIST_INSERT_HEAD(&links, watched, all);
    keep_alive(link, PATIENCE_MS * time_scale());
}

void watch_review(link_judge *judge)
{
    struct watched *watched;
    LIST_FOREACH (watched, &links, all) {
        struct error err;
        if (watched->peer.role == PEER_STRANGER || watched->link->aborted ||
            judge(&watched->peer, &err))
            continue;
        log_info("cutting a connection: %s", err.message);
        cut(watched->link);
    }
}
