#include "nodelet/door/uplink.h"

#include "common/base/clock.h"
#include "common/cluster/member.h"
#include "common/cluster/wire.h"
#include "common/loop/stream.h"
#include "common/rpc/remote.h"
#include "nodelet/door/door.h"
#include "nodelet/door/links.h"

enum {
    /* Beyond the door's own time-out, so that its cause is heard. */
    GRACE_MS = 1000
};

/* The link that is being opened. In the door it is the first news. */
static const Cube__DoorNews *wanted;

/* In the nodelet. */

static void write_news(Cube__DoorNews *news)
{
    links_door_write_news(news);
    message_set_text(&news->url, wanted->url);
    message_set_text(&news->service, wanted->service);
    news->timeout_ms = wanted->timeout_ms;
}

static struct door door = {.name = UPLINK_DOOR, .write_news = write_news};

static struct transport *open_through_door(int fd, const char *url, const char *service,
                                           int64_t timeout_ms, struct error *err)
{
    wanted =
        &(Cube__DoorNews){.url = (char *)url, .service = (char *)service, .timeout_ms = timeout_ms};
    int joined = door_hand_over(&door, fd, err);
    wanted = NULL;
    auto_transport struct transport *link = joined < 0 ? NULL : transport_new(joined);
    return link && wire_read_reply(link, NULL, NULL, timeout_ms + GRACE_MS * time_scale(), err)
               ? take_pointer(&link)
               : NULL;
}

void uplink_door_use(void)
{
    link_set_opener(open_through_door);
}

void uplink_door_close(void)
{
    door_close(&door);
}

/* In the door. */

static bool take_news(const Cube__DoorNews *news, struct error *err)
{
    wanted = message_copy(news);
    return member_stand_in(news->identity, news->revocations, err);
}

static void serve(void)
{
    struct error err = {0};
    struct transport *link =
        link_open_on(DOOR_TCP_FD, wanted->url, wanted->service, wanted->timeout_ms, &err);
    Cube__RpcReply reply = CUBE__RPC_REPLY__INIT;
    reply.code = link ? ERROR_NONE : err.code;
    reply.message = err.message;
    if (stream_write_message(DOOR_ASK_FD, &reply, TASK_FOREVER, NULL) && link) {
        remote_tune_link(link);
        cluster_stream_relay(link, DOOR_ASK_FD);
    }
    _exit(0);
}

_Noreturn void uplink_door_main(void)
{
    const struct allowed_call calls[] = {LINKS_CALLS};
    door_main(&(struct door_work){UPLINK_DOOR, calls, ARRAY_SIZE(calls), take_news, serve});
}
