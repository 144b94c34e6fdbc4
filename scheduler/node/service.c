#include "scheduler/node/service.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "scheduler/member/roster.h"
#include "scheduler/move/cordon.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/lost.h"
#include "scheduler/volume/place.h"

static Cube__Member *describe_member(const struct member *member)
{
    char *roles[3];
    Cube__Member view = CUBE__MEMBER__INIT;
    view.name = (char *)member->name;
    view.roles = roles;
    peer_foreach_joinable (role)
        if (member->roles & role)
            roles[view.n_roles++] = (char *)peer_role_name(role);
    view.joined_at = member->joined_at;
    view.expires_at = member->expires_at;
    view.seen_at = member->seen_at;
    view.present = clock_wall_ms() - member->seen_at <=
                   cluster_settings()->silent_seconds * 1000 * time_scale();
    return message_copy(&view);
}

static bool serve_list(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)request, (void)context, (void)err;
    auto_message Cube__NodeStatusList *list = registry_describe();
    const struct member *member;
    table_foreach (member, roster_table())
        array_append(list->members, list->n_members, describe_member(member));
    return rpc_reply(call, list);
}

static bool check_removable(const Cube__NodeRef *ref, struct error *err)
{
    const char *name = ref->node_id;
    struct usage usage = usage_of_node(name);
    if (!roster_find(name) && !node_info(name))
        return error_set(err, ERROR_NOT_FOUND, "node %.64s was not found", name);
    if (node_is_local(name) && node_is_ready(name))
        return error_set(err, ERROR_CONFLICT,
                         "node %s runs on the control machine, and would register again", name);
    if (!ref->force && volume_any_on(name))
        return error_set(err, ERROR_CONFLICT,
                         "node %s has volumes: drain it, or give them up with force", name);
    return ref->force || usage.sandboxes + usage.paused == 0 ||
           error_set(err, ERROR_CONFLICT,
                     "node %s has %" PRId64 " running and %" PRId64
                     " paused sandboxes: drain it, or give them up with force",
                     name, usage.sandboxes, usage.paused);
}

/* The node is forgotten last, so a removal that was cut short can be asked for again. */
static bool serve_remove(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    (void)call, (void)context;
    const Cube__NodeRef *ref = request;
    if (!check_removable(ref, err) || !roster_remove(ref->node_id, err) ||
        !lost_give_up(ref->node_id, err) || !cordon_set(ref->node_id, false, err) ||
        !node_forget(ref->node_id, err))
        return false;
    log_info("%s was removed from the cluster", ref->node_id);
    return true;
}

static bool serve_prune(struct rpc_call *call, const void *request, void *context,
                        struct error *err)
{
    (void)call, (void)context;
    return node_release(((const Cube__NodeRef *)request)->node_id, err);
}

bool nodes_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    static const struct rpc_method methods[] = {
        {"List", serve_list}, {"Remove", serve_remove}, {"Prune", serve_prune}};
    rpc_server_add(server, &cube__nodes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
