#include "vswitch/egress/datagram.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/egress/relayed.h"
#include "vswitch/host/gateway.h"
#include "vswitch/root/client.h"
#include "vswitch/wire/socket.h"

enum {
    IDLE_MS = 120000,
    DATAGRAMS_PER_TURN = 64,
    SESSION_KEY_SIZE = 64,
};

struct session {
    struct relayed relayed;
    struct datagram_door *door;
    struct sockaddr_in guest;
    int upstream;
    int64_t used_ms;
    char key[SESSION_KEY_SIZE];
};

static struct datagram_door gateway;
static struct table sessions;
/* Shared: no task waits while it has something in it. */
static uint8_t buffer[UINT16_MAX];

static void interrupt(struct relayed *relayed)
{
    shutdown(container_of(relayed, struct session, relayed)->upstream, SHUT_RDWR);
}

static void end_session(struct session *session)
{
    if (table_get(&sessions, session->key) == session)
        table_remove(&sessions, session->key);
    session->door->sessions--;
    close_fd(&session->upstream);
    relayed_end(&session->relayed);
    free(session);
}

static void carry_replies(void *argument)
{
    struct session *session = argument;
    task_join(&session->relayed.port->party);
    for (int64_t left; (left = session->used_ms + IDLE_MS - clock_monotonic_ms()) > 0;) {
        task_wait_fd(session->upstream, EV_READ, left);
        if (session->relayed.cut)
            break;
        for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
            ssize_t size = recv(session->upstream, buffer, sizeof(buffer), 0);
            if (size < 0)
                break;
            sendto(session->door->fd, buffer, (size_t)size, 0, (struct sockaddr *)&session->guest,
                   sizeof(session->guest));
            session->relayed.record.received += (size_t)size;
            session->used_ms = clock_monotonic_ms();
        }
    }
    end_session(session);
}

/* Takes the session, whose flow has begun. */
static struct session *connect_session(struct session *session)
{
    struct relayed *relayed = &session->relayed;
    session->door->sessions++;
    const struct route route =
        route_to_address(relayed->port->policy, relayed->record.address, relayed->record.port);
    if (relayed_choose(relayed, &route)) {
        const struct sockaddr_in server = address_socket(route.addresses[0], route.port);
        struct error err;
        session->upstream = socket_connect(&server, SOCK_DGRAM, 0, &err);
        if (session->upstream < 0)
            relayed_note_failure(relayed, &err);
    }
    if (session->upstream < 0) {
        end_session(session);
        return NULL;
    }
    table_put(&sessions, session->key, session);
    task_start(carry_replies, session);
    return session;
}

bool datagram_carry(struct port *port, const struct flow_key *flow, uint64_t started_ns,
                    struct datagram_door *door, const struct sockaddr_in *peer, const void *data,
                    size_t size)
{
    /* A relay port is used again once its flow has gone, so the key names the flow. */
    char key[SESSION_KEY_SIZE];
    text_format(key, sizeof(key), "%x %x %x %llx", port->serial, door->fd, peer->sin_port,
                (unsigned long long)started_ns);
    struct session *session = table_get(&sessions, key);
    if (!session || session->relayed.cut) {
        auto_free struct session *fresh = xnew(struct session);
        *fresh = (struct session){
            .relayed.interrupt = interrupt, .door = door, .guest = *peer, .upstream = -1};
        text_copy(fresh->key, sizeof(fresh->key), key);
        if (!relayed_begin(&fresh->relayed, port, flow, started_ns) ||
            !(session = connect_session(take_pointer(&fresh))))
            return false;
    }
    session->used_ms = clock_monotonic_ms();
    if (send(session->upstream, data, size, 0) >= 0)
        session->relayed.record.sent += size;
    return true;
}

static void send_on(const struct sockaddr_in *guest, size_t size)
{
    struct flow_key key;
    struct flow flow;
    struct port *port = port_by_peer(guest, PORT_RELAY, IPPROTO_UDP, &key, &flow);
    /* The eBPF program then judges the next datagram afresh, and can refuse it aloud. */
    if (port && !datagram_carry(port, &key, flow.started, &gateway, guest, buffer, size))
        root_remove_flow(&key, &flow);
}

static void receive(void *unused)
{
    (void)unused;
    for (;;) {
        task_wait_fd(gateway.fd, EV_READ, TASK_FOREVER);
        for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
            struct sockaddr_in guest = {0};
            ssize_t size = recvfrom(gateway.fd, buffer, sizeof(buffer), 0,
                                    (struct sockaddr *)&guest, &(socklen_t){sizeof(guest)});
            if (size < 0)
                break;
            send_on(&guest, (size_t)size);
        }
    }
}

bool datagram_start(struct error *err)
{
    gateway.fd = gateway_listen(SOCK_DGRAM, PORT_RELAY, err);
    if (gateway.fd >= 0)
        task_start(receive, NULL);
    return gateway.fd >= 0;
}
