#include "common/rpc/remote.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/cluster/link.h"
#include "common/cluster/wire.h"
#include "common/rpc/client.h"
#include "proto/cluster.pb-c.h"

enum {
    ABSENCE_MAX_MS = 1000,
    DIAL_TIMEOUT_MS = 3000,
    REDIAL_MIN_MS = 100,
    /* While no call is waiting, and after a refusal. */
    REDIAL_MAX_MS = 2000,
    ID_SIZE = 24,
};

struct remote {
    char *url, *peer;
    struct transport *link;
    uint64_t links_made, calls_made;
    struct error failure; /* why there is no link; unset during the first attempt */
    struct table calls;
    struct task_mutex writing;
    struct task_signal wanted;
    bool closed;
    size_t references;
};

struct call {
    Cube__RpcReply *reply;
    struct task_signal changed;
};

static void release(struct remote *remote)
{
    if (--remote->references)
        return;
    table_clear(&remote->calls, NULL);
    free(remote->url);
    free(remote->peer);
    free(remote);
}

static void tell_calls(struct remote *remote)
{
    struct call *call;
    table_foreach (call, &remote->calls)
        task_signal_notify(&call->changed);
}

static void name_call(char key[ID_SIZE], uint64_t id)
{
    text_format(key, ID_SIZE, "%" PRIu64, id);
}

static bool take_reply(struct remote *remote, struct error *err)
{
    auto_message Cube__RpcFrame *frame = wire_read_message(
        remote->link, &cube__rpc_frame__descriptor, RPC_FRAME_MAX, TASK_FOREVER, err);
    if (!frame)
        return false;
    char key[ID_SIZE];
    name_call(key, frame->id);
    struct call *call = table_get(&remote->calls, key);
    if (call && !call->reply) {
        call->reply = take_pointer(&frame->reply);
        task_signal_notify(&call->changed);
    }
    return true;
}

void remote_tune_link(struct transport *link)
{
    link_set_impatient(link, RPC_LINK_PATIENCE_MS * time_scale());
    /* Or the kernel would go on sending a call after this process had died, and it could overtake
     * those of the next. */
    setsockopt(link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
}

static void use_link(struct remote *remote, struct transport *link)
{
    remote_tune_link(link);
    remote->link = link;
    remote->links_made++;
    tell_calls(remote);
    struct error lost = {0};
    while (!remote->closed && take_reply(remote, &lost))
        ;
    error_format(&remote->failure, ERROR_UNAVAILABLE, "the connection was lost: %s", lost.message);
    remote->link = NULL;
    transport_abort(link);
    task_mutex_hold(&remote->writing);
    transport_free(link);
}

static void keep_linked(void *argument)
{
    struct remote *remote = argument;
    while (!remote->closed) {
        struct error err = {0};
        struct transport *link =
            link_open(remote->url, "rpc", DIAL_TIMEOUT_MS * time_scale(), &err);
        remote->failure = err;
        if (link)
            use_link(remote, link);
        tell_calls(remote);
        task_sleep(err.code == ERROR_FORBIDDEN ? REDIAL_MAX_MS : REDIAL_MIN_MS);
        if (!link && !remote->closed && remote->calls.count == 0)
            task_signal_wait(&remote->wanted, REDIAL_MAX_MS);
    }
    release(remote);
}

struct remote *remote_new(const char *url, const char *peer, struct error *err)
{
    if (!peer_url_parse(url, &(struct peer){0}, err))
        return NULL;
    struct remote *remote = xnew(struct remote);
    *remote = (struct remote){.url = xstrdup(url), .peer = xstrdup(peer), .references = 2};
    task_start(keep_linked, remote);
    return remote;
}

void remote_free(struct remote *remote)
{
    remote->closed = true;
    if (remote->link)
        transport_abort(remote->link);
    tell_calls(remote);
    task_signal_notify(&remote->wanted);
    release(remote);
}

bool remote_connected(const struct remote *remote)
{
    return remote->link != NULL;
}

/* Returns the number of the link that it was written to, or 0. */
static uint64_t send_frame(struct remote *remote, const Cube__RpcFrame *frame)
{
    task_mutex_hold(&remote->writing);
    struct transport *link = remote->link;
    uint64_t number = link ? remote->links_made : 0;
    if (link && !wire_write_message(link, frame, RPC_LINK_PATIENCE_MS * time_scale(), NULL))
        transport_abort(link);
    return number;
}

static bool await_reply(struct remote *remote, struct call *call, const Cube__RpcFrame *frame,
                        struct error *err)
{
    const Cube__RpcRequest *request = frame->request;
    int64_t deadline = deadline_after(request->timeout_ms), patience = TASK_FOREVER;
    for (uint64_t sent_on = 0; !call->reply;) {
        int64_t left = deadline_left(deadline);
        if (remote->closed)
            return error_set(err, ERROR_UNAVAILABLE, "the connection to %s is closed",
                             remote->peer);
        if (left == 0)
            return error_set(err, ERROR_TIMEOUT, "%s did not answer %s within %" PRId64 " ms",
                             remote->peer, request->method, request->timeout_ms);
        if (remote->link && sent_on != remote->links_made) {
            patience = TASK_FOREVER;
            sent_on = send_frame(remote, frame);
            continue;
        }
        if (!remote->link && patience == TASK_FOREVER) {
            patience = deadline_after(ABSENCE_MAX_MS * time_scale());
            task_signal_notify(&remote->wanted);
        }
        if (!remote->link && remote->failure.code) {
            if (deadline_left(patience) == 0)
                return error_set(err, ERROR_UNAVAILABLE, "%s is not reachable: %s", remote->peer,
                                 remote->failure.message);
            left = MIN(left, deadline_left(patience));
        }
        task_signal_wait(&call->changed, left);
    }
    return true;
}

Cube__RpcReply *remote_call(struct remote *remote, const Cube__RpcRequest *request,
                            struct error *err)
{
    Cube__RpcFrame frame = CUBE__RPC_FRAME__INIT;
    frame.id = ++remote->calls_made;
    frame.request = (Cube__RpcRequest *)request;
    char key[ID_SIZE];
    name_call(key, frame.id);
    struct call call = {0};
    remote->references++;
    table_put(&remote->calls, key, &call);
    await_reply(remote, &call, &frame, err);
    table_remove(&remote->calls, key);
    release(remote);
    return call.reply;
}
