#include "api-gw/mcp/protocol.h"

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/base/version.h"

#define META "io.modelcontextprotocol/"
#define STATELESS_VERSION "2026-07-28"

enum {
    LISTS_FRESH_MS = 300000
};

/* The newest first. All but the first begin with `initialize`. */
static const char *const versions[] = {STATELESS_VERSION, "2025-11-25", "2025-06-18", "2025-03-26",
                                       "2024-11-05"};

static const char instructions[] =
    "Each sandbox is an isolated Linux machine. Create one, and give its sandbox_id to the other "
    "tools. It ends at its time-out, so extend that for long work, and kill it when you are done. "
    "Checkpoint before a risky step; fork to try several things from one state.";

static bool is_supported(const char *version)
{
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        if (text_equal(versions[i], version))
            return true;
    return false;
}

static json_t *version_list(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        json_array_append_new(list, json_string(versions[i]));
    return list;
}

static json_t *server_info(void)
{
    return json_pack("{ss ss}", "name", "cubicle", "version", CUBE_VERSION);
}

json_t *protocol_result(const struct decision *decision, json_t *result)
{
    if (decision->stateless)
        json_object_update_new(result, json_pack("{ss s{so}}", "resultType", "complete", "_meta",
                                                 META "serverInfo", server_info()));
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", decision->id, "result", result);
}

json_t *protocol_error(json_t *id, int code, const char *message)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", json_text(message));
}

static bool refuse(struct decision *decision, enum rpc_error code, const char *message)
{
    /* Clients of the earlier revisions read no response from a reply that is not 200. */
    bool well_formed = code == RPC_NO_METHOD || code == RPC_INVALID_PARAMS;
    decision->status = well_formed && !decision->stateless ? 200
                       : code == RPC_NO_METHOD             ? 404
                                                           : 400;
    decision->reply = protocol_error(decision->id, code, message);
    return false;
}

static void answer(struct decision *decision, json_t *result)
{
    decision->reply = protocol_result(decision, result);
}

static json_t *cacheable(const struct decision *decision, json_t *result)
{
    if (decision->stateless)
        json_object_update_new(
            result, json_pack("{si ss}", "ttlMs", LISTS_FRESH_MS, "cacheScope", "public"));
    return result;
}

static json_t *offer(void)
{
    return json_pack("{s{s{}} ss}", "capabilities", "tools", "instructions", instructions);
}

static void discover(struct decision *decision, json_t *params)
{
    (void)params;
    json_t *result = offer();
    json_object_set_new(result, "supportedVersions", version_list());
    answer(decision, cacheable(decision, result));
}

static void initialize(struct decision *decision, json_t *params)
{
    const char *wanted = json_get_text(params, "protocolVersion");
    if (!*wanted) {
        refuse(decision, RPC_INVALID_PARAMS, "params.protocolVersion must be a string");
        return;
    }
    bool agreed = is_supported(wanted) && !text_equal(wanted, STATELESS_VERSION);
    json_t *result = offer();
    json_object_set_new(result, "protocolVersion", json_string(agreed ? wanted : versions[1]));
    json_object_set_new(result, "serverInfo", server_info());
    decision->opens_session = true;
    answer(decision, result);
}

static void ping(struct decision *decision, json_t *params)
{
    (void)params;
    answer(decision, json_object());
}

static void list_tools(struct decision *decision, json_t *params)
{
    if (*json_get_text(params, "cursor"))
        refuse(decision, RPC_INVALID_PARAMS, "the cursor is not valid: there is only one page");
    else
        answer(decision, cacheable(decision, json_pack("{so}", "tools", tools_describe())));
}

static bool is_id(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

static void call_tool(struct decision *decision, json_t *params)
{
    json_t *arguments = json_object_get(params, "arguments");
    json_t *token = json_object_get(json_object_get(params, "_meta"), "progressToken");
    struct error err;
    decision->arguments = json_is_null(arguments) ? NULL : arguments;
    decision->progress_token = is_id(token) ? token : NULL;
    decision->tool = tools_find(json_get_text(params, "name"), decision->arguments, &err);
    if (!decision->tool)
        refuse(decision, RPC_INVALID_PARAMS, err.message);
}

static const struct method {
    const char *name;
    bool stateless, in_session;
    void (*decide)(struct decision *decision, json_t *params);
} methods[] = {
    {"server/discover", true, false, discover},
    {"initialize", false, true, initialize},
    {"ping", false, true, ping},
    {"tools/list", true, true, list_tools},
    {"tools/call", true, true, call_tool},
};

/* A value that is not plain ASCII comes as =?base64?…?=. */
static bool header_is(const char *given, const char *value)
{
    const char *encoded = given ? text_after(given, "=?base64?") : NULL;
    if (!encoded || !text_ends_with(encoded, "?="))
        return given && text_equal(given, value);
    size_t size;
    auto_free char *decoded = xmalloc(strlen(encoded));
    return base64_decode(decoded, &size, encoded, strlen(encoded) - 2) && size == strlen(value) &&
           memcmp(decoded, value, size) == 0;
}

static bool check_header(struct decision *decision, const struct http_headers *headers,
                         const char *name, const char *value)
{
    if (header_is(http_headers_get(headers, name), value))
        return true;
    auto_free char *message =
        xasprintf("the header %s must be '%.100s', as in the body", name, value);
    return refuse(decision, RPC_HEADER_MISMATCH, message);
}

static bool check_supported(struct decision *decision, const char *version)
{
    if (is_supported(version))
        return true;
    refuse(decision, RPC_UNSUPPORTED_VERSION, "this version of the protocol is not supported");
    json_object_set_new(
        json_object_get(decision->reply, "error"), "data",
        json_pack("{so so}", "supported", version_list(), "requested", json_text(version)));
    return false;
}

static bool check_version(struct decision *decision, const char *method, const json_t *params,
                          const struct http_headers *headers)
{
    const json_t *meta = json_object_get(params, "_meta");
    const char *in_body = json_get_text(meta, META "protocolVersion");
    const char *in_header = http_headers_get(headers, "MCP-Protocol-Version");
    if (*in_body && !check_header(decision, headers, "MCP-Protocol-Version", in_body))
        return false;
    /* `initialize` settles the version in its own way. */
    if (!in_header || (!*in_body && text_equal(method, "initialize")))
        return true;
    decision->stateless = text_equal(in_header, STATELESS_VERSION);
    if (!decision->stateless)
        return check_supported(decision, *in_body ? in_body : in_header);
    if (!*in_body || !json_is_object(json_object_get(meta, META "clientCapabilities")))
        return refuse(decision, RPC_INVALID_PARAMS,
                      "params._meta needs " META "protocolVersion and " META "clientCapabilities");
    const char *name = json_get_text(params, "name");
    return check_header(decision, headers, "Mcp-Method", method) &&
           (!text_equal(method, "tools/call") || !*name ||
            check_header(decision, headers, "Mcp-Name", name));
}

static void dispatch(struct decision *decision, const char *name, json_t *params)
{
    for (const struct method *method = methods; method < methods + ARRAY_SIZE(methods); method++) {
        if (text_equal(method->name, name) &&
            (decision->stateless ? method->stateless : method->in_session)) {
            method->decide(decision, params);
            return;
        }
    }
    auto_free char *message = xasprintf("there is no method '%.100s'", name);
    refuse(decision, RPC_NO_METHOD, message);
}

struct decision protocol_decide(json_t *message, const struct http_headers *headers)
{
    json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
    const char *method = json_get_text(message, "method");
    struct decision decision = {.status = 200, .id = is_id(id) ? id : NULL};
    if (!text_equal(json_get_text(message, "jsonrpc"), "2.0") || !*method) {
        refuse(&decision, RPC_INVALID_REQUEST,
               "a message must be an object with jsonrpc \"2.0\" and a method");
    } else if (!id) {
        decision.status = 202;
        if (text_equal(method, "notifications/cancelled"))
            decision.cancelled_id = json_object_get(params, "requestId");
    } else if (!decision.id) {
        refuse(&decision, RPC_INVALID_REQUEST, "the id must be a string or a whole number");
    } else if (params && !json_is_object(params) && !json_is_null(params)) {
        refuse(&decision, RPC_INVALID_PARAMS, "params must be an object");
    } else if (check_version(&decision, method, params, headers)) {
        dispatch(&decision, method, params);
    }
    return decision;
}
