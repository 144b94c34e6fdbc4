#include "vswitch/dns/forwarder.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/share.h"
#include "common/base/text.h"
#include "common/loop/stream.h"
#include "vswitch/audit/audit.h"
#include "vswitch/dns/resolver.h"
#include "vswitch/host/gateway.h"

enum {
    /* Queries in progress and TCP connections together. */
    LOOKUPS_PER_SANDBOX = 128,
    LOOKUPS_MAX = 2048,
    STREAM_IDLE_MS = 10000,
    NOTED_ADDRESSES_MAX = 32,
    DATAGRAMS_PER_TURN = 64,
};

static int datagrams = -1;
static unsigned lookups;

static struct port *sender(const struct sockaddr_in *peer, int protocol)
{
    return port_by_peer(peer, PORT_DNS, protocol, &(struct flow_key){0}, &(struct flow){0});
}

/* Holds the port, unless it is NULL or has too much in progress. */
static struct port *admit(struct port *port)
{
    if (!port || port->lookups >= LOOKUPS_PER_SANDBOX ||
        !share_has_room(port->lookups, lookups, LOOKUPS_MAX))
        return NULL;
    port->lookups++;
    lookups++;
    return port_hold(port);
}

static void dismiss(struct port *port)
{
    port->lookups--;
    lookups--;
    port_drop(port);
}

static void note_addresses(struct port *port, const char *name, const uint8_t *reply, size_t size,
                           struct audit_entry *entry)
{
    uint32_t addresses[NOTED_ADDRESSES_MAX];
    size_t count = dns_read_addresses(reply, size, addresses, ARRAY_SIZE(addresses));
    entry->address = count ? addresses[0] : 0;
    if (port->user_mode ||
        (!policy_domain(port->policy, name) && !policy_inspects(port->policy, name)))
        return;
    for (size_t i = 0; i < count; i++)
        named_add(&port->named, port->serial, addresses[i]);
}

/* Turns the query in *message, which is on the heap, into its reply. Returns the new size. */
static size_t answer(struct port *port, uint8_t **message, size_t size, bool datagram)
{
    uint8_t *query = *message;
    struct dns_question question;
    if (!dns_read_question(query, size, &question))
        return dns_make_empty_reply(query, DNS_HEADER_SIZE, DNS_FORMAT_ERROR, false);
    struct audit_entry entry = {.time_ms = clock_wall_ms(), .protocol = "dns", .sent = size};
    text_copy(entry.host, sizeof(entry.host), question.name);
    entry.verdict = policy_judge_lookup(port->policy, question.name);
    if (!entry.verdict.allowed) {
        audit_write(port, &entry);
        /* Clients give up on this at once, whereas they retry a refusal. */
        return dns_make_empty_reply(query, question.end, DNS_NO_SUCH_NAME, false);
    }
    /* No IPv6 passes, so an address of that kind would only cost the client a try. */
    if (question.type == DNS_TYPE_AAAA)
        return dns_make_empty_reply(query, question.end, DNS_NO_ERROR, false);

    struct error err;
    auto_free uint8_t *reply = resolver_ask(question.name, question.type, &size, &err);
    if (reply) {
        entry.received = size;
        note_addresses(port, question.name, reply, size, &entry);
    } else {
        text_copy(entry.error, sizeof(entry.error), err.message);
    }
    audit_write(port, &entry);
    if (!reply)
        return dns_make_empty_reply(query, question.end, DNS_SERVER_FAILURE, false);
    if (datagram && size > question.datagram_max)
        return dns_make_empty_reply(query, question.end, DNS_NO_ERROR, true);
    /* The asker's id, and its own spelling of the name. */
    memcpy(reply, query, sizeof(question.id));
    memcpy(reply + DNS_HEADER_SIZE, query + DNS_HEADER_SIZE, question.end - DNS_HEADER_SIZE);
    free(query);
    *message = take_pointer(&reply);
    return size;
}

struct datagram {
    struct port *port;
    int socket;
    struct sockaddr_in peer;
    uint8_t *message;
    size_t size;
};

static void serve_datagram(void *argument)
{
    auto_free struct datagram *job = argument;
    task_join(&job->port->party);
    size_t size = answer(job->port, &job->message, job->size, true);
    sendto(job->socket, job->message, size, 0, (struct sockaddr *)&job->peer, sizeof(job->peer));
    free(job->message);
    dismiss(job->port);
}

void forwarder_take_datagram(struct port *port, int socket, const struct sockaddr_in *peer,
                             const uint8_t *query, size_t size)
{
    size = MIN(size, (size_t)DNS_QUERY_MAX);
    if (!dns_is_query(query, size) || !admit(port))
        return;
    struct datagram job = {port, socket, *peer, xmemdup(query, size), size};
    task_start(serve_datagram, xmemdup(&job, sizeof(job)));
}

static void receive_datagrams(void *unused)
{
    (void)unused;
    for (;;) {
        task_wait_fd(datagrams, EV_READ, TASK_FOREVER);
        for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
            uint8_t query[DNS_QUERY_MAX];
            struct sockaddr_in peer = {0};
            ssize_t size = recvfrom(datagrams, query, sizeof(query), 0, (struct sockaddr *)&peer,
                                    &(socklen_t){sizeof(peer)});
            if (size < 0)
                break;
            forwarder_take_datagram(sender(&peer, IPPROTO_UDP), datagrams, &peer, query,
                                    (size_t)size);
        }
    }
}

static bool serve_streamed_query(struct port *port, int fd)
{
    int64_t timeout = STREAM_IDLE_MS * time_scale();
    size_t size;
    auto_free uint8_t *message = dns_stream_read(fd, &size, timeout, NULL);
    if (!message || !dns_is_query(message, size) || port->released)
        return false;
    size = answer(port, &message, size, false);
    return dns_stream_write(fd, message, size, timeout, NULL);
}

void forwarder_serve_stream(struct port *port, int fd)
{
    if (!admit(port))
        return;
    task_join(&port->party);
    while (serve_streamed_query(port, fd))
        task_sleep(0);
    dismiss(port);
}

static void serve_stream(int accepted, void *unused)
{
    (void)unused;
    auto_close int fd = accepted;
    struct sockaddr_in peer = {0};
    if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0)
        forwarder_serve_stream(sender(&peer, IPPROTO_TCP), fd);
}

bool forwarder_start(struct error *err)
{
    datagrams = gateway_listen(SOCK_DGRAM, PORT_DNS, err);
    int listener = datagrams < 0 ? -1 : gateway_listen(SOCK_STREAM, PORT_DNS, err);
    if (listener < 0)
        return false;
    stream_serve(listener, serve_stream, NULL);
    task_start(receive_datagrams, NULL);
    return true;
}
