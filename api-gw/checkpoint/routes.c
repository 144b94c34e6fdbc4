#include "api-gw/checkpoint/routes.h"

#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "api-gw/sandbox/create.h"
#include "api-gw/sandbox/view.h"
#include "common/base/text.h"

enum {
    NAME_BYTES_MAX = 400
};

static bool call(const char *method, const void *message, void *reply,
                 const struct rpc_options *options, struct error *err)
{
    return api_call(&cube__checkpoints__descriptor, method, message, reply, options, err);
}

static char *query_or_empty(const struct api_request *request, const char *name)
{
    const char *value = api_query(request, name);
    return (char *)(value ? value : "");
}

static json_t *view_checkpoint(const Cube__Checkpoint *checkpoint)
{
    json_t *names = json_array();
    if (*checkpoint->name)
        json_array_append_new(names, json_sprintf("%s/%s", checkpoint->team, checkpoint->name));
    json_t *snapshot_id = *checkpoint->name ? json_incref(json_array_get(names, 0))
                                            : json_sprintf("%s:default", checkpoint->id);
    return json_pack(
        "{so so ss ss* ss so ss sI}", "snapshotID", snapshot_id, "names", names, "id",
        checkpoint->id, "parentID", *checkpoint->parent ? checkpoint->parent : NULL, "sandboxID",
        checkpoint->sandbox_id, "createdAt", field_from_time(checkpoint->created_at), "savedState",
        saved_state_name(checkpoint->saved), "sizeBytes", (json_int_t)checkpoint->size_bytes);
}

static json_t *view_page(const Cube__CheckpointPage *page)
{
    json_t *views = json_array();
    for (size_t i = 0; i < page->n_checkpoints; i++)
        json_array_append_new(views, view_checkpoint(page->checkpoints[i]));
    return views;
}

static bool create_snapshot(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"name", FIELD_TEXT, .max = NAME_BYTES_MAX},
        {"memory", .type = FIELD_BOOL},
    };
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__CheckpointCreateRequest message = CUBE__CHECKPOINT_CREATE_REQUEST__INIT;
    message.ref = &ref;
    message.name = (char *)json_get_text(request->body, "name");
    message.files_only = !field_bool(request->body, "memory", true);
    auto_message Cube__Checkpoint *checkpoint = NULL;
    return call("Create", &message, &checkpoint, API_CALL_SLOW, err) &&
           api_reply(request, 201, view_checkpoint(checkpoint));
}

static bool list_snapshots(struct api_request *request, struct error *err)
{
    struct page wanted;
    if (!page_read(request, &wanted, err))
        return false;
    Cube__CheckpointQuery query = CUBE__CHECKPOINT_QUERY__INIT;
    query.team = (char *)request->team;
    query.sandbox_id = query_or_empty(request, "sandboxID");
    query.name = query_or_empty(request, "name");
    query.limit = wanted.limit;
    query.after = wanted.after;
    auto_message Cube__CheckpointPage *page = NULL;
    if (!call("List", &query, &page, API_CALL_READ, err))
        return false;
    page_announce(request, page->next);
    return api_reply(request, 200, view_page(page));
}

static Cube__CheckpointRef checkpoint_ref(const struct api_request *request, const char *name)
{
    const char *sandbox = api_param(request, "sandboxID");
    Cube__CheckpointRef ref = CUBE__CHECKPOINT_REF__INIT;
    ref.team = (char *)request->team;
    ref.sandbox_id = (char *)(sandbox ? sandbox : "");
    ref.name = (char *)name;
    return ref;
}

bool checkpoint_delete_named(struct api_request *request, const char *name, struct error *err)
{
    Cube__CheckpointRef ref = checkpoint_ref(request, name);
    return call("Delete", &ref, NULL, API_CALL_SLOW, err) && api_reply(request, 204, NULL);
}

static bool delete_snapshot(struct api_request *request, struct error *err)
{
    return checkpoint_delete_named(request, api_param(request, "snapshotID"), err);
}

static json_t *view_fork(const Cube__ForkResult *result, Cube__SavedState saved)
{
    if (result->sandbox)
        return json_pack("{so ss}", "sandbox", sandbox_view_connection(result->sandbox),
                         "savedState", saved_state_name(saved));
    struct error err = {.code = result->error_code};
    text_copy(err.message, sizeof err.message, result->error_message);
    return json_pack("{so}", "error", api_error_json(&err));
}

static bool fork_sandbox(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"count", FIELD_INT, 1, INT32_MAX, false},
        {"timeout", FIELD_INT, 0, SANDBOX_TIMEOUT_MAX, false},
    };
    struct repeat_guard guard;
    if (!repeat_guard_read(request, &guard, err) ||
        !fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__ForkRequest message = CUBE__FORK_REQUEST__INIT;
    message.ref = &ref;
    message.count = (uint32_t)field_int(request->body, "count", 1);
    message.timeout_ms = field_int(request->body, "timeout", SANDBOX_TIMEOUT_V1) * 1000;
    message.idempotency_key = guard.key;
    message.request_digest = guard.digest;
    auto_message Cube__ForkResults *results = NULL;
    if (!call("Fork", &message, &results, API_CALL_SLOW, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < results->n_results; i++)
        json_array_append_new(views, view_fork(results->results[i], results->saved));
    return api_reply(request, 201, views);
}

static bool roll_back(struct api_request *request, struct error *err)
{
    static const struct field snapshot = {"snapshotID", FIELD_TEXT, 1, NAME_BYTES_MAX, false};
    if (!fields_check(request->body, "", &snapshot, 1, err))
        return false;
    Cube__CheckpointRef ref = checkpoint_ref(request, json_get_text(request->body, "snapshotID"));
    auto_message Cube__Checkpoint *checkpoint = NULL;
    return call("Rollback", &ref, &checkpoint, API_CALL_SLOW, err) &&
           api_reply(request, 200, view_checkpoint(checkpoint));
}

static bool get_history(struct api_request *request, struct error *err)
{
    Cube__SandboxRef ref = sandbox_ref(request);
    auto_message Cube__CheckpointPage *history = NULL;
    return call("History", &ref, &history, API_CALL_READ, err) &&
           api_reply(request, 200,
                     json_pack("{ss* so}", "head", *history->head ? history->head : NULL,
                               "snapshots", view_page(history)));
}

static const char *change_name(Cube__NodeFileChange__Kind kind)
{
    if (kind == CUBE__NODE_FILE_CHANGE__KIND__ADDED)
        return "added";
    return kind == CUBE__NODE_FILE_CHANGE__KIND__REMOVED ? "removed" : "modified";
}

static bool get_diff(struct api_request *request, struct error *err)
{
    Cube__CheckpointRef ref = checkpoint_ref(request, query_or_empty(request, "snapshotID"));
    auto_message Cube__NodeDiff *diff = NULL;
    struct rpc_options options = *API_CALL_SLOW;
    options.read_only = true;
    if (!call("Diff", &ref, &diff, &options, err))
        return false;
    json_t *changes = json_array();
    for (size_t i = 0; i < diff->n_changes; i++)
        json_array_append_new(changes,
                              json_pack("{so ss}", "path", json_text(diff->changes[i]->path),
                                        "change", change_name(diff->changes[i]->kind)));
    return api_reply(request, 200, changes);
}

static const struct api_route routes[] = {
    {"POST", "/sandboxes/{sandboxID}/snapshots", API_WRITE, API_JSON, create_snapshot},
    {"GET", "/snapshots", API_READ, API_LIST, list_snapshots},
    {"DELETE", "/snapshots/{snapshotID}", API_WRITE, API_NO_BODY, delete_snapshot},
    {"POST", "/sandboxes/{sandboxID}/fork", API_WRITE, API_JSON, fork_sandbox},
    {"POST", "/sandboxes/{sandboxID}/rollback", API_WRITE, API_JSON, roll_back},
    {"GET", "/sandboxes/{sandboxID}/history", API_READ, API_LIST, get_history},
    {"GET", "/sandboxes/{sandboxID}/diff", API_WRITE, API_LIST, get_diff},
};

void checkpoint_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
