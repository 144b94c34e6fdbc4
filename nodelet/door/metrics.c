#include "nodelet/door/metrics.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/loop/stream.h"
#include "common/metrics/endpoint.h"
#include "nodelet/door/door.h"

/* In the nodelet. */

static bool answer(int door)
{
    if (!stream_read(door, &(char){0}, 1, TASK_FOREVER, NULL))
        return false;
    Cube__DoorMetrics metrics = CUBE__DOOR_METRICS__INIT;
    size_t size;
    auto_free char *text = metrics_text(&size, NULL);
    if (text)
        metrics.text = (ProtobufCBinaryData){size, (uint8_t *)text};
    return stream_write_message(door, &metrics, TASK_FOREVER, NULL);
}

static void write_news(Cube__DoorNews *news)
{
    message_set_text(&news->authorization, metrics_authorization());
}

static struct door door = {.name = METRICS_DOOR, .write_news = write_news, .answer = answer};

bool metrics_door_open(struct error *err)
{
    auto_free char *address = metrics_address(METRICS_NODELET);
    return !address || (metrics_prepare(METRICS_NODELET, err) && door_open(&door, address, err)) ||
           error_prefix(err, "serve metrics");
}

void metrics_door_close(void)
{
    door_close(&door);
}

/* In the door. */

static char *ask_nodelet(size_t *size, struct error *err)
{
    static struct task_mutex asking;
    task_mutex_hold(&asking);
    auto_message Cube__DoorMetrics *metrics =
        stream_write(DOOR_ASK_FD, "", 1, TASK_FOREVER, NULL)
            ? stream_read_message(DOOR_ASK_FD, &cube__door_metrics__descriptor, UINT32_MAX,
                                  TASK_FOREVER, NULL)
            : NULL;
    if (!metrics || metrics->text.len == 0) {
        error_format(err, ERROR_UNAVAILABLE, "the nodelet gave no metrics");
        return NULL;
    }
    *size = metrics->text.len;
    return xmemdup(metrics->text.data, *size);
}

static bool take_news(const Cube__DoorNews *news, struct error *err)
{
    (void)err;
    metrics_set_authorization(news->authorization);
    return true;
}

static void serve(void)
{
    metrics_serve(DOOR_TCP_FD, ask_nodelet);
}

_Noreturn void metrics_door_main(void)
{
    const struct allowed_call calls[] = {ALLOW_IF(sendmsg, 2, MSG_NOSIGNAL),
                                         ALLOW_IF(ioctl, 1, FIONREAD)};
    door_main(&(struct door_work){METRICS_DOOR, calls, ARRAY_SIZE(calls), take_news, serve});
}
