/* The calls that arrive on one link. */
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/cluster/link.h"
#include "common/cluster/wire.h"
#include "common/rpc/answer.h"
#include "common/rpc/client.h"
#include "common/rpc/remote.h"
#include "proto/cluster.pb-c.h"

enum {
    /* With more replies than this waiting to be sent, no call is read. */
    UNSENT_MAX = 64
};

struct session {
    struct rpc_server *server;
    struct transport *link;
    const struct peer *peer;
    struct task_mutex writing;
    size_t unsent;
};

struct visit {
    struct session *session;
    Cube__RpcFrame *frame;
};

static void respond(const Cube__RpcReply *reply, void *argument)
{
    const struct visit *visit = argument;
    struct transport *link = visit->session->link;
    Cube__RpcFrame frame = CUBE__RPC_FRAME__INIT;
    frame.id = visit->frame->id;
    frame.reply = (Cube__RpcReply *)reply;
    visit->session->unsent++;
    task_mutex_hold(&visit->session->writing);
    if (!wire_write_message(link, &frame, RPC_LINK_PATIENCE_MS * time_scale(), NULL))
        transport_abort(link);
    visit->session->unsent--;
}

static void answer(void *argument)
{
    auto_free struct visit *visit = argument;
    const struct session *session = visit->session;
    rpc_server_answer(session->server, session->peer, visit->frame->request, respond, visit);
    message_free(visit->frame);
}

void rpc_server_serve_link(struct transport *link, const struct peer *peer, void *server)
{
    link_set_impatient(link, RPC_LINK_PATIENCE_MS * time_scale());
    struct session session = {.server = server, .link = link, .peer = peer};
    struct task_group calls = {0};
    struct visit visit = {.session = &session};
    while ((visit.frame = wire_read_message(link, &cube__rpc_frame__descriptor, RPC_FRAME_MAX,
                                            TASK_FOREVER, NULL))) {
        task_group_start(&calls, answer, xmemdup(&visit, sizeof(visit)));
        if (session.unsent > UNSENT_MAX) {
            task_mutex_lock(&session.writing);
            task_mutex_unlock(&session.writing);
        }
    }
    transport_abort(link);
    task_group_wait(&calls);
}
