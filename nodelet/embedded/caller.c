#include "nodelet/embedded/caller.h"

#include <stdarg.h>

#include "common/loop/loop.h"
#include "common/loop/stream.h"

enum {
    REQUEST_SIZE_MAX = 8 << 20
};

Cube__EmbeddedRequest *caller_read(int64_t timeout_ms, struct error *err)
{
    return stream_read_message(CALLER_FD, &cube__embedded_request__descriptor, REQUEST_SIZE_MAX,
                               timeout_ms, err);
}

void caller_reply(const Cube__EmbeddedReply *reply)
{
    stream_write_message(CALLER_FD, reply, TASK_FOREVER, NULL);
}

Cube__EmbeddedReply caller_outcome(const struct error *failure)
{
    Cube__EmbeddedReply reply = CUBE__EMBEDDED_REPLY__INIT;
    if (failure) {
        reply.code = failure->code ?: ERROR_INTERNAL;
        reply.message = (char *)failure->message;
    }
    return reply;
}

void caller_fail(const struct error *failure)
{
    Cube__EmbeddedReply reply = caller_outcome(failure);
    caller_reply(&reply);
}

void caller_note(const char *format, ...)
{
    char text[ERROR_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    Cube__EmbeddedReply reply = CUBE__EMBEDDED_REPLY__INIT;
    reply.note = text;
    caller_reply(&reply);
}

static void on_hang_up(evutil_socket_t fd, short events, void *unused)
{
    (void)fd, (void)events, (void)unused;
    _exit(1);
}

void caller_is_vital(bool vital)
{
    static struct event *watch;
    if (!watch)
        watch = event_new(loop_base(), CALLER_FD, EV_CLOSED, on_hang_up, NULL);
    if (vital)
        event_add(watch, NULL);
    else
        event_del(watch);
}
