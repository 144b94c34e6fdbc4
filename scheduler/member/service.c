#include "scheduler/member/service.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/link.h"
#include "common/cluster/settings.h"
#include "scheduler/member/access.h"
#include "scheduler/member/authority.h"
#include "scheduler/member/join.h"
#include "scheduler/member/roster.h"
#include "scheduler/node/registry.h"

/* Whom a new certificate is for. Only a daemon of this machine may say. */
static bool name_subject(const struct peer *caller, const Cube__MemberSync *request,
                         struct peer *subject, struct error *err)
{
    *subject = *caller;
    if (caller->role != PEER_LOCAL)
        return text_equal(caller->enrolment, PEER_CONTROL)
                   ? error_set(err, ERROR_FORBIDDEN, "that is renewed only on the control machine")
                   : roster_extend(caller, authority_horizon(), err);
    *subject = (struct peer){.role = peer_role_parse(request->role), .enrolment = PEER_CONTROL};
    if (subject->role < PEER_NODE || (caller->held_to && caller->held_to != subject->role))
        return error_set(err, ERROR_FORBIDDEN, "this daemon cannot be a '%.40s'", request->role);
    if (!authority_certificate())
        return error_set(err, ERROR_CONFLICT, "the scheduler was started with no cluster address");
    if (roster_find(request->name))
        return error_set(err, ERROR_EXISTS, "another machine has joined as %s", request->name);
    text_copy(subject->name, sizeof(subject->name), request->name);
    return peer_name_check(request->name, err);
}

static bool serve_sync(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__MemberSync *request = message;
    auto_der ProtobufCBinaryData certificate = {0}, authority = {0};
    if (request->public_key.len) {
        struct peer subject;
        if (!name_subject(rpc_caller(call), request, &subject, err) ||
            !authority_certify(&subject, request->public_key, &certificate, err))
            return false;
        authority = identity_der(authority_certificate());
    }
    struct member *member = roster_find(rpc_caller(call)->name);
    if (member)
        member->seen_at = clock_wall_ms();
    Cube__MemberNews news = CUBE__MEMBER_NEWS__INIT;
    news.certificate = certificate;
    news.authority = authority;
    if (!text_equal(request->revocations_digest, roster_revocations()->digest))
        news.revocations = (Cube__Revocations *)roster_revocations();
    return rpc_reply(call, &news);
}

static bool serve_probe(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const struct peer *caller = rpc_caller(call);
    return caller->role != PEER_NODE ||
           node_call(caller->name, &cube__node__descriptor, "Report", message, NULL,
                     &(struct rpc_options){.read_only = true}, err);
}

bool members_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {{"Sync", serve_sync}, {"Probe", serve_probe}};
    rpc_server_add(server, &cube__members__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return roster_start(err) && join_start(server, err) &&
           (!*cluster_settings()->address || authority_start(err));
}

bool members_listen(struct rpc_server *server, struct error *err)
{
    rpc_server_offer(server, access_roles);
    if (*cluster_settings()->address)
        return link_listen(cluster_settings()->port, err);
    if (roster_table()->count)
        log_warn("the machines that have joined cannot connect: [cluster] address is not set");
    return true;
}
