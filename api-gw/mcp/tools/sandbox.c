#include "api-gw/frame/field.h"
#include "api-gw/mcp/tools/actions.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/template/builtin.h"

enum {
    /* Clients commonly give up on a call after a minute. */
    TEMPLATE_WAIT_MS = 45000,
    LISTED_MAX = 100,
};

/* What a model needs of a sandbox, which is not its tokens. */
static json_t *summary_of(const json_t *sandbox)
{
    const char *alias = json_get_text(sandbox, "alias");
    return json_pack("{ss ss sO* sO*}", "sandbox_id", json_get_text(sandbox, "sandboxID"),
                     "template", *alias ? alias : json_get_text(sandbox, "templateID"), "state",
                     json_object_get(sandbox, "state"), "ends_at",
                     json_object_get(sandbox, "endAt"));
}

static json_int_t lifetime(const struct call *call)
{
    return field_int(call->arguments, "timeout_seconds", TOOL_SANDBOX_SECONDS);
}

/* Nobody will learn of a sandbox whose call was cancelled. */
static void kill_if_cancelled(const struct call *call, const json_t *sandbox)
{
    auto_free char *path = xasprintf("/sandboxes/%s", json_get_text(sandbox, "sandboxID"));
    struct error ignored;
    if (call->cancelled)
        call_api(call, "DELETE", path, NULL, NULL, &ignored);
}

bool tool_create(struct call *call, struct error *err)
{
    const char *template = *call_text(call, "template") ? call_text(call, "template") : "base";
    auto_json json_t *body =
        json_pack("{ss sI sO* sO*}", "templateID", template, "timeout", lifetime(call), "envVars",
                  json_object_get(call->arguments, "env"), "allow_internet_access",
                  json_object_get(call->arguments, "allow_internet"));
    int64_t deadline = deadline_after(TEMPLATE_WAIT_MS * time_scale());
    auto_json json_t *sandbox = NULL;
    while (!call_api(call, "POST", "/v2/sandboxes", json_incref(body), &sandbox, err)) {
        if (!builtin_is_being_made(err) || call->cancelled || deadline_left(deadline) == 0)
            return false;
        text_copy(call->progress, sizeof call->progress, err->message);
    }
    kill_if_cancelled(call, sandbox);
    output_object(&call->output, summary_of(sandbox));
    return true;
}

bool tool_list(struct call *call, struct error *err)
{
    auto_json json_t *rows = NULL;
    auto_free char *path = xasprintf("/v2/sandboxes?limit=%d", LISTED_MAX + 1);
    if (!call_api(call, "GET", path, NULL, &rows, err))
        return false;
    json_t *sandboxes = json_array();
    for (size_t i = 0; i < MIN(json_array_size(rows), (size_t)LISTED_MAX); i++)
        json_array_append_new(sandboxes, summary_of(json_array_get(rows, i)));
    output_object(&call->output, json_pack("{so}", "sandboxes", sandboxes));
    if (json_array_size(rows) > LISTED_MAX)
        output_text(&call->output, "[the list is cut after %d]", LISTED_MAX);
    return true;
}

bool tool_set_timeout(struct call *call, struct error *err)
{
    if (!call_sandbox_api(call, "POST", "/timeout", json_pack("{sI}", "timeout", lifetime(call)),
                          NULL, err))
        return false;
    output_text(&call->output, "It ends in %jd s.", (intmax_t)lifetime(call));
    return true;
}

bool tool_expose(struct call *call, struct error *err)
{
    if (!call_connect(call, err))
        return false;
    const json_t *sandbox = call->sandbox;
    bool with_token = field_bool(call->arguments, "with_token", false);
    auto_free char *url = xasprintf(
        "https://%jd-%s.%s/%s%s", (intmax_t)field_int(call->arguments, "port", 0),
        json_get_text(sandbox, "sandboxID"), json_get_text(sandbox, "domain"),
        with_token ? "?token=" : "", with_token ? json_get_text(sandbox, "envdAccessToken") : "");
    json_t *headers = json_pack("{sO}", "E2b-Traffic-Access-Token",
                                json_object_get(sandbox, "trafficAccessToken"));
    output_object(&call->output, json_pack("{ss so*}", "url", url, "headers", headers));
    return true;
}

static bool act_on_snapshot(struct call *call, const char *route, json_t *body, struct error *err)
{
    auto_json json_t *snapshot = NULL;
    if (!call_sandbox_api(call, "POST", route, body, &snapshot, err))
        return false;
    output_object(&call->output,
                  json_pack("{ss ss}", "checkpoint_id", json_get_text(snapshot, "id"), "keeps",
                            json_get_text(snapshot, "savedState")));
    return true;
}

bool tool_checkpoint(struct call *call, struct error *err)
{
    json_t *name = json_object_get(call->arguments, "name");
    return act_on_snapshot(call, "/snapshots", json_pack("{sO*}", "name", name), err);
}

bool tool_rollback(struct call *call, struct error *err)
{
    json_t *id = json_object_get(call->arguments, "checkpoint_id");
    return act_on_snapshot(call, "/rollback", json_pack("{sO*}", "snapshotID", id), err);
}

bool tool_fork(struct call *call, struct error *err)
{
    auto_json json_t *children = NULL;
    json_t *body = json_pack("{sI sI}", "count", (json_int_t)field_int(call->arguments, "count", 1),
                             "timeout", lifetime(call));
    if (!call_sandbox_api(call, "POST", "/fork", body, &children, err))
        return false;
    json_t *ids = json_array(), *failures = json_array(), *child;
    size_t i;
    json_array_foreach (children, i, child) {
        const json_t *sandbox = json_object_get(child, "sandbox");
        json_array_append(ids, json_object_get(sandbox, "sandboxID"));
        json_array_append(failures, json_object_get(json_object_get(child, "error"), "message"));
        if (sandbox)
            kill_if_cancelled(call, sandbox);
    }
    call->output.failed = json_array_size(ids) == 0;
    output_object(&call->output, json_pack("{so so}", "sandbox_ids", ids, "failures", failures));
    return true;
}

bool tool_kill(struct call *call, struct error *err)
{
    if (!call_sandbox_api(call, "DELETE", "", NULL, NULL, err))
        return false;
    output_text(&call->output, "It has ended.");
    return true;
}
