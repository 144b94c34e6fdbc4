#include "api-gw/sandbox/routes.h"

#include "api-gw/frame/field.h"
#include "api-gw/sandbox/create.h"
#include "api-gw/sandbox/view.h"

/* Any call that changes a sandbox may have to wait behind a slow one. */
static bool call(const char *method, const void *message, void *reply, struct error *err)
{
    return api_call(&cube__sandboxes__descriptor, method, message, reply, API_CALL_SLOW, err);
}

static bool create(struct api_request *request, int64_t default_timeout, struct error *err)
{
    struct repeat_guard guard;
    if (!repeat_guard_read(request, &guard, err))
        return false;
    auto_message Cube__Sandbox *parsed =
        create_parse(request->body, request->team, default_timeout, err);
    if (!parsed)
        return false;
    Cube__Sandbox wanted = *parsed;
    wanted.idempotency_key = guard.key;
    wanted.request_digest = guard.digest;
    Cube__SandboxCreateRequest message = CUBE__SANDBOX_CREATE_REQUEST__INIT;
    message.sandbox = &wanted;
    auto_message Cube__Sandbox *sandbox = NULL;
    return call("Create", &message, &sandbox, err) &&
           api_reply(request, 201, sandbox_view_connection(sandbox));
}

static bool create_v1(struct api_request *request, struct error *err)
{
    return create(request, SANDBOX_TIMEOUT_V1, err);
}

static bool create_v2(struct api_request *request, struct error *err)
{
    return create(request, SANDBOX_TIMEOUT_V2, err);
}

static bool get_sandbox(struct api_request *request, struct error *err)
{
    Cube__SandboxRef ref = sandbox_ref(request);
    auto_message Cube__Sandbox *sandbox = NULL;
    return api_call(&cube__sandboxes__descriptor, "Get", &ref, &sandbox, API_CALL_READ, err) &&
           api_reply(request, 200, sandbox_view_detail(sandbox, request->access));
}

static bool kill_sandbox(struct api_request *request, struct error *err)
{
    Cube__SandboxRef ref = sandbox_ref(request);
    return call("Kill", &ref, NULL, err) && api_reply(request, 204, NULL);
}

static bool move_deadline(struct api_request *request, const struct field *field, bool only_extend,
                          struct error *err)
{
    if (!fields_check(request->body, "", field, 1, err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__SandboxTimeoutRequest message = CUBE__SANDBOX_TIMEOUT_REQUEST__INIT;
    message.ref = &ref;
    message.timeout_ms = field_int(request->body, field->name, SANDBOX_TIMEOUT_V1) * 1000;
    message.only_extend = only_extend;
    return call("SetTimeout", &message, NULL, err) && api_reply(request, 204, NULL);
}

static bool set_timeout(struct api_request *request, struct error *err)
{
    static const struct field timeout = {"timeout", FIELD_INT, 0, SANDBOX_TIMEOUT_MAX, true};
    return move_deadline(request, &timeout, false, err);
}

static bool refresh(struct api_request *request, struct error *err)
{
    static const struct field duration = {"duration", FIELD_INT, 0, SANDBOX_TIMEOUT_MAX, false};
    return move_deadline(request, &duration, true, err);
}

static bool connect_with(struct api_request *request, int64_t default_timeout, bool must_be_paused,
                         struct error *err)
{
    const struct field fields[] = {
        {"timeout", FIELD_INT, 0, SANDBOX_TIMEOUT_MAX, false},
        {"memory", .type = FIELD_BOOL},
        {"cpuCount", FIELD_INT, 1, INT32_MAX, false},
        {"memoryMB", FIELD_INT, 1, INT32_MAX, false},
        {"autoPause", .type = must_be_paused ? FIELD_BOOL : FIELD_REFUSED},
    };
    json_t *body = request->body;
    if (!fields_check(body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__SandboxConnectRequest message = CUBE__SANDBOX_CONNECT_REQUEST__INIT;
    message.ref = &ref;
    message.timeout_ms = field_int(body, "timeout", default_timeout) * 1000;
    message.must_be_paused = must_be_paused;
    message.drop_memory = !field_bool(body, "memory", true);
    message.cpus = (uint32_t)field_int(body, "cpuCount", 0);
    message.memory_mib = (uint32_t)field_int(body, "memoryMB", 0);
    if (json_object_get(body, "autoPause")) {
        message.on_timeout_case = CUBE__SANDBOX_CONNECT_REQUEST__ON_TIMEOUT_AUTO_PAUSE;
        message.auto_pause = field_bool(body, "autoPause", false);
    }
    auto_message Cube__SandboxConnection *connection = NULL;
    if (!call("Connect", &message, &connection, err))
        return false;
    if (connection->resumed)
        api_reply_header(request, "Cube-Saved-State",
                         saved_state_name(connection->sandbox->restored));
    return api_reply(request, connection->resumed ? 201 : 200,
                     sandbox_view_connection(connection->sandbox));
}

static bool connect_sandbox(struct api_request *request, struct error *err)
{
    return connect_with(request, SANDBOX_TIMEOUT_V2, false, err);
}

static bool resume_sandbox(struct api_request *request, struct error *err)
{
    return connect_with(request, SANDBOX_TIMEOUT_V1, true, err);
}

static bool pause_sandbox(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"memory", .type = FIELD_BOOL},
        {"requireHealthyGuest", .type = FIELD_BOOL},
    };
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    if (field_bool(request->body, "requireHealthyGuest", false))
        return error_set(err, ERROR_INVALID, "requireHealthyGuest is not supported by this server");
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__SandboxPauseRequest message = CUBE__SANDBOX_PAUSE_REQUEST__INIT;
    message.ref = &ref;
    message.files_only = !field_bool(request->body, "memory", true);
    auto_message Cube__Sandbox *sandbox = NULL;
    if (!call("Pause", &message, &sandbox, err))
        return false;
    api_reply_header(request, "Cube-Saved-State", saved_state_name(sandbox->saved));
    return api_reply(request, 204, NULL);
}

static bool set_retention(struct api_request *request, struct error *err)
{
    static const struct field seconds = {"pausedRetentionSeconds", FIELD_INT, 1,
                                         SANDBOX_RETENTION_MAX, false};
    if (!fields_check(request->body, "", &seconds, 1, err))
        return false;
    Cube__SandboxRef ref = sandbox_ref(request);
    Cube__SandboxRetentionRequest message = CUBE__SANDBOX_RETENTION_REQUEST__INIT;
    message.ref = &ref;
    message.paused_retention_ms = field_int(request->body, seconds.name, 0) * 1000;
    return call("SetRetention", &message, NULL, err) && api_reply(request, 204, NULL);
}

static const struct api_route routes[] = {
    {"POST", "/sandboxes", API_WRITE, API_JSON, create_v1},
    {"POST", "/v2/sandboxes", API_WRITE, API_JSON, create_v2},
    {"GET", "/sandboxes/{sandboxID}", API_READ, API_NO_BODY, get_sandbox},
    {"DELETE", "/sandboxes/{sandboxID}", API_WRITE, API_NO_BODY, kill_sandbox},
    {"POST", "/sandboxes/{sandboxID}/timeout", API_WRITE, API_JSON, set_timeout},
    {"POST", "/sandboxes/{sandboxID}/refreshes", API_WRITE, API_JSON, refresh},
    {"POST", "/sandboxes/{sandboxID}/connect", API_WRITE, API_JSON, connect_sandbox},
    {"POST", "/v2/sandboxes/{sandboxID}/connect", API_WRITE, API_JSON, connect_sandbox},
    {"POST", "/sandboxes/{sandboxID}/resume", API_WRITE, API_JSON, resume_sandbox},
    {"POST", "/sandboxes/{sandboxID}/pause", API_WRITE, API_JSON, pause_sandbox},
    {"PUT", "/sandboxes/{sandboxID}/paused-retention", API_WRITE, API_JSON, set_retention},
};

void sandbox_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
