#include "nodelet/door/links.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/rate.h"
#include "common/base/text.h"
#include "common/cluster/member.h"
#include "common/loop/stream.h"
#include "common/rpc/remote.h"
#include "nodelet/door/door.h"

enum {
    VISIT_SIZE_MAX = 256
};

static void relay_calls(struct transport *link, int fd)
{
    link_set_impatient(link, RPC_LINK_PATIENCE_MS * time_scale());
    cluster_stream_relay(link, fd);
}

static struct service {
    const char *name;
    unsigned roles;
    link_relay *relay;              /* in the door */
    cluster_stream_handler *handle; /* in the nodelet */
    void *context;
} services[DOOR_SERVICE_COUNT] = {
    [DOOR_RPC] = {"rpc", ~(unsigned)PEER_STRANGER, relay_calls},
    [DOOR_TUNNEL] = {"tunnel", PEER_PROXY, tunnel_relay},
    [DOOR_VOLUMES] = {"volumes", PEER_GATEWAY, cluster_stream_relay},
};

/* In the nodelet. */

void links_door_offer(enum door_service service, cluster_stream_handler *handle, void *context)
{
    services[service].handle = handle;
    services[service].context = context;
}

static void serve_tunnel(int fd, const struct peer *proxy, void *dial)
{
    (void)proxy;
    tunnel_serve(fd, dial, NULL);
}

void links_door_offer_tunnel(tunnel_dialer *dial)
{
    links_door_offer(DOOR_TUNNEL, serve_tunnel, dial);
}

int links_door_admit(const Cube__DoorVisit *visit, struct error *err)
{
    struct peer peer = {.role = peer_role_parse(visit->role)};
    bool named = text_copy(peer.name, sizeof(peer.name), visit->name) &&
                 text_copy(peer.enrolment, sizeof(peer.enrolment), visit->enrolment);
    for (const struct service *one = services; named && one < services + DOOR_SERVICE_COUNT; one++)
        if (text_equal(one->name, visit->service) && (one->roles & peer.role))
            return cluster_stream_start(one->handle, &peer, one->context, err);
    error_format(err, ERROR_FORBIDDEN, "the " LINKS_DOOR " let in a peer that it should not have");
    return -1;
}

static bool answer(int door)
{
    static struct rate warnings;
    auto_message Cube__DoorVisit *visit = stream_read_message(door, &cube__door_visit__descriptor,
                                                              VISIT_SIZE_MAX, TASK_FOREVER, NULL);
    if (!visit)
        return false;
    struct error err = {0};
    auto_close int fd = links_door_admit(visit, &err);
    if (fd < 0 && rate_take(&warnings, 1, clock_monotonic_ns()))
        log_warn("cannot accept a connection: %s", err.message);
    return err.code != ERROR_FORBIDDEN &&
           stream_write_fds(door, "", 1, &fd, fd >= 0, TASK_FOREVER, NULL);
}

void links_door_write_news(Cube__DoorNews *news)
{
    auto_free char *identity = member_identity_text();
    message_set_text(&news->identity, identity);
    news->revocations = member_copy_revocations();
}

static struct door door = {
    .name = LINKS_DOOR, .write_news = links_door_write_news, .answer = answer};

static void pass_change_on(void *unused)
{
    (void)unused;
    door_tell(&door);
}

bool links_door_open(struct error *err)
{
    const struct cluster_settings *settings = cluster_settings();
    if (!*settings->address)
        return true;
    auto_free char *address = peer_address(settings->bind, settings->node_port);
    member_on_change(pass_change_on);
    return door_open(&door, address, err);
}

void links_door_close(void)
{
    door_close(&door);
}

/* In the door. */

/* Answers come in the order of the questions, and a mutex is handed on in that order too. */
static int ask_nodelet(const char *service, const struct peer *peer, struct error *err)
{
    static struct task_mutex asking, hearing;
    Cube__DoorVisit visit = CUBE__DOOR_VISIT__INIT;
    visit.service = (char *)service;
    visit.role = (char *)peer_role_name(peer->role);
    visit.name = (char *)peer->name;
    visit.enrolment = (char *)peer->enrolment;
    task_mutex_lock(&asking);
    bool asked = stream_write_message(DOOR_ASK_FD, &visit, TASK_FOREVER, NULL);
    task_mutex_unlock(&asking);
    task_mutex_hold(&hearing);
    int fd = -1;
    size_t count = 1;
    if (asked && stream_read_fds(DOOR_ASK_FD, &(char){0}, 1, &fd, &count, TASK_FOREVER, NULL) &&
        count == 1)
        return fd;
    error_format(err, ERROR_UNAVAILABLE, "the node has no room for another connection");
    return -1;
}

static bool take_news(const Cube__DoorNews *news, struct error *err)
{
    return member_stand_in(news->identity, news->revocations, err);
}

static void serve(void)
{
    for (size_t i = 0; i < DOOR_SERVICE_COUNT; i++)
        link_forward(services[i].name, services[i].roles, ask_nodelet, services[i].relay);
    link_serve(DOOR_TCP_FD);
}

_Noreturn void links_door_main(void)
{
    const struct allowed_call calls[] = {ALLOW(recvmsg), LINKS_CALLS};
    door_main(&(struct door_work){LINKS_DOOR, calls, ARRAY_SIZE(calls), take_news, serve});
}
