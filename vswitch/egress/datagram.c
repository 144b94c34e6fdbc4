#include "vswitch/egress/datagram.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "vswitch/datapath/flows.h"
#include "vswitch/egress/relayed.h"
#include "vswitch/host/gateway.h"
#include "vswitch/wire/socket.h"

enum {
    IDLE_MS = 120000,
    DATAGRAMS_PER_TURN = 64,
    SESSION_KEY_SIZE = 64,
};

struct session {
    struct relayed relayed;
    struct sockaddr_in guest;
    int upstream;
    int64_t used_ms;
    char key[SESSION_KEY_SIZE];
};

static int listener = -1;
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
    close_fd(&session->upstream);
    relayed_end(&session->relayed);
    free(session);
}

static void carry_replies(void *argument)
{
    struct session *session = argument;
    for (int64_t left; (left = session->used_ms + IDLE_MS - clock_monotonic_ms()) > 0;) {
        task_wait_fd(session->upstream, EV_READ, left);
        if (session->relayed.cut)
            break;
        for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
            ssize_t size = recv(session->upstream, buffer, sizeof(buffer), 0);
            if (size < 0)
                break;
            sendto(listener, buffer, (size_t)size, 0, (struct sockaddr *)&session->guest,
                   sizeof(session->guest));
            session->relayed.record.received += (size_t)size;
            session->used_ms = clock_monotonic_ms();
        }
    }
    end_session(session);
}

static struct session *begin_session(const struct sockaddr_in *guest, const char *key)
{
    struct session *session = xnew(struct session);
    *session = (struct session){.relayed.interrupt = interrupt, .guest = *guest, .upstream = -1};
    struct relayed *relayed = &session->relayed;
    if (!relayed_begin(relayed, guest, IPPROTO_UDP)) {
        free(session);
        return NULL;
    }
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
    text_copy(session->key, sizeof(session->key), key);
    table_put(&sessions, key, session);
    task_start(carry_replies, session);
    return session;
}

static void send_on(const struct sockaddr_in *guest, size_t size)
{
    struct flow_key flow_key;
    struct flow flow;
    if (!flows_find_relayed(guest, PORT_RELAY, IPPROTO_UDP, &flow_key, &flow))
        return;
    /* A relay port is used again once its flow has gone, so the key names the flow. */
    char key[SESSION_KEY_SIZE];
    text_format(key, sizeof(key), "%x %x %llx", flow.serial, guest->sin_port, flow.started);
    struct session *session = table_get(&sessions, key);
    if (!session || session->relayed.cut)
        session = begin_session(guest, key);
    if (!session) {
        /* The eBPF program then judges the next datagram afresh, and can refuse it aloud. */
        flows_remove(&flow_key, &flow);
        return;
    }
    session->used_ms = clock_monotonic_ms();
    if (send(session->upstream, buffer, size, 0) >= 0)
        session->relayed.record.sent += size;
}

static void receive(void *unused)
{
    (void)unused;
    for (;;) {
        task_wait_fd(listener, EV_READ, TASK_FOREVER);
        for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
            struct sockaddr_in guest = {0};
            ssize_t size = recvfrom(listener, buffer, sizeof(buffer), 0, (struct sockaddr *)&guest,
                                    &(socklen_t){sizeof(guest)});
            if (size < 0)
                break;
            send_on(&guest, (size_t)size);
        }
    }
}

bool datagram_start(struct error *err)
{
    listener = gateway_listen(SOCK_DGRAM, PORT_RELAY, err);
    if (listener >= 0)
        task_start(receive, NULL);
    return listener >= 0;
}
