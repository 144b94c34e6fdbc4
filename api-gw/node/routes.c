#include "api-gw/node/routes.h"

#include "api-gw/frame/field.h"
#include "api-gw/frame/route.h"
#include "common/base/alloc.h"
#include "common/base/cpu.h"
#include "common/base/text.h"
#include "common/cluster/token.h"
#include "proto/control.pb-c.h"

enum {
    TOKEN_SECONDS = 900,
    NAME_LENGTH_MAX = 63,
    ROLES_MAX = 3,
};

static bool query_flag(const struct api_request *request, const char *name, bool *value,
                       struct error *err)
{
    const char *given = api_query(request, name);
    *value = given && text_equal(given, "true");
    return !given || *value || text_equal(given, "false") ||
           error_set(err, ERROR_INVALID, "%s must be true or false", name);
}

static json_t *view_features(uint64_t features)
{
    json_t *names = json_array();
    for (; features; features &= features - 1)
        json_array_append_new(names, json_string(cpu_feature_name(features)));
    return names;
}

static json_t *view_node(const Cube__NodeStatus *status)
{
    const Cube__NodeInfo *info = status->info;
    const Cube__Usage *usage = status->usage;
    json_t *view =
        json_pack("{ss s[s] ss sb ss sb sb si so}", "nodeID", info->node_id, "roles", "node",
                  "state", status->state, "ready", status->ready, "backend", info->backend,
                  "keepsMemory", info->keeps_memory, "held", status->held, "unlisted",
                  (int)status->unlisted, "labels", field_from_pairs(info->labels, info->n_labels));
    json_object_update_new(
        view, json_pack("{s{sI sI sI} s{sI sI sI sI}}", "capacity", "sandboxes",
                        (json_int_t)info->max_sandboxes, "cpus", (json_int_t)info->cpus, "memoryMB",
                        (json_int_t)info->memory_mb, "usage", "sandboxes",
                        (json_int_t)usage->sandboxes, "cpus", (json_int_t)usage->cpus, "memoryMB",
                        (json_int_t)usage->memory_mib, "paused", (json_int_t)usage->paused));
    json_object_set_new(json_object_get(view, "capacity"), "diskMB",
                        json_integer((json_int_t)info->disk_mb));
    json_object_set_new(view, "otherBackends",
                        field_from_texts(info->other_backends, info->n_other_backends));
    json_object_set_new(view, "cpuFeatures", view_features(info->cpu_features));
    json_object_set_new(view, "cordoned", json_boolean(status->cordoned));
    if (*info->address)
        json_object_set_new(view, "address", json_text(info->address));
    return view;
}

static json_t *view_other(const Cube__Member *member)
{
    bool is_node = member->n_roles && text_equal(member->roles[0], "node");
    bool ready = member->present && !is_node;
    const char *state = ready ? "ready" : member->present ? "unreachable" : "silent";
    return json_pack("{ss ss sb}", "nodeID", member->name, "state", state, "ready", ready);
}

static void add_membership(json_t *view, const Cube__Member *member)
{
    json_object_update_new(
        view, json_pack("{so so so so*}", "roles", field_from_texts(member->roles, member->n_roles),
                        "joinedAt", field_from_time(member->joined_at), "certificateExpiresAt",
                        field_from_time(member->expires_at), "seenAt",
                        member->seen_at ? field_from_time(member->seen_at) : NULL));
}

/* By name. `all` adds the machines that have joined and are not, or not yet, nodes. */
static json_t *fetch_views(bool all, struct error *err)
{
    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__NodeStatusList *list = NULL;
    if (!api_call(&cube__nodes__descriptor, "List", &empty, &list, API_CALL_READ, err))
        return NULL;
    json_t *views = json_object();
    for (size_t i = 0; i < list->n_nodes; i++)
        json_object_set_new(views, list->nodes[i]->info->node_id, view_node(list->nodes[i]));
    for (size_t i = 0; i < list->n_members; i++) {
        const Cube__Member *member = list->members[i];
        if (all && !json_object_get(views, member->name))
            json_object_set_new(views, member->name, view_other(member));
        json_t *view = json_object_get(views, member->name);
        if (view)
            add_membership(view, member);
    }
    return views;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(json_get_text(*(json_t *const *)a, "nodeID"),
                  json_get_text(*(json_t *const *)b, "nodeID"));
}

static bool list_nodes(struct api_request *request, struct error *err)
{
    bool all;
    auto_json json_t *views = query_flag(request, "all", &all, err) ? fetch_views(all, err) : NULL;
    if (!views)
        return false;
    auto_free json_t **sorted = xcalloc(json_object_size(views) + 1, sizeof(void *));
    size_t count = 0;
    const char *name;
    json_t *view, *rows = json_array();
    json_object_foreach (views, name, view)
        sorted[count++] = view;
    qsort(sorted, count, sizeof(void *), by_name);
    for (size_t i = 0; i < count; i++)
        json_array_append(rows, sorted[i]);
    return api_reply(request, 200, rows);
}

static bool get_node(struct api_request *request, struct error *err)
{
    const char *name = api_param(request, "nodeID");
    auto_json json_t *views = fetch_views(true, err);
    json_t *view = json_object_get(views, name);
    if (view)
        return api_reply(request, 200, json_incref(view));
    return views && error_set(err, ERROR_NOT_FOUND, "node %.64s was not found", name);
}

static bool act_on_node(struct api_request *request, const char *method, bool force,
                        struct error *err)
{
    Cube__NodeRef ref = CUBE__NODE_REF__INIT;
    ref.node_id = (char *)api_param(request, "nodeID");
    ref.force = force;
    return api_call(&cube__nodes__descriptor, method, &ref, NULL, API_CALL_SLOW, err) &&
           api_reply(request, 204, NULL);
}

static bool remove_node(struct api_request *request, struct error *err)
{
    bool force;
    return query_flag(request, "force", &force, err) && act_on_node(request, "Remove", force, err);
}

static bool prune_node(struct api_request *request, struct error *err)
{
    return act_on_node(request, "Prune", false, err);
}

static bool create_token(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"roles", FIELD_TEXT_LIST, 0, ROLES_MAX, false},
        {"name", FIELD_TEXT, 1, NAME_LENGTH_MAX, false},
        {"ttlSeconds", FIELD_INT, 1, TOKEN_SECONDS_MAX, false},
    };
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__JoinToken wanted = CUBE__JOIN_TOKEN__INIT;
    auto_free char **roles = wanted.roles =
        field_to_texts(json_object_get(request->body, "roles"), &wanted.n_roles);
    wanted.name = (char *)json_get_text(request->body, "name");
    wanted.lifetime_seconds = field_int(request->body, "ttlSeconds", TOKEN_SECONDS);
    auto_message Cube__JoinToken *made = NULL;
    return api_call(&cube__nodes__descriptor, "CreateToken", &wanted, &made, NULL, err) &&
           api_reply(request, 201,
                     json_pack("{ss so}", "token", made->token, "expiresAt",
                               field_from_time(made->expires_at)));
}

void node_routes_add(void)
{
    static const struct api_route routes[] = {
        {"GET", "/nodes", API_OPERATOR, API_NO_BODY, list_nodes},
        {"POST", "/join-tokens", API_OPERATOR, API_JSON, create_token},
        {"GET", "/nodes/{nodeID}", API_OPERATOR, API_NO_BODY, get_node},
        {"DELETE", "/nodes/{nodeID}", API_OPERATOR, API_NO_BODY, remove_node},
        {"POST", "/nodes/{nodeID}/prune", API_OPERATOR, API_NO_BODY, prune_node},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
