/* MCP's JSON-RPC messages, in the stateless revision and in those that begin with `initialize`.
 * Nothing here waits. */
#pragma once

#include "api-gw/mcp/tools/table.h"

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* What a message calls for: a reply, a tool's run, a cancellation, or nothing. */
struct decision {
    int status;    /* of HTTP */
    json_t *reply; /* the caller's to release */
    bool opens_session;
    const struct tool *tool;
    /* These are parts of the message. */
    json_t *id, *arguments, *progress_token, *cancelled_id;
    bool stateless;
};

/* `headers` are those of the POST that brought the message. */
struct decision protocol_decide(json_t *message, const struct http_headers *headers);

/* Both make a response. The first takes over `result`. `id` may be NULL. */
json_t *protocol_result(const struct decision *decision, json_t *result);
json_t *protocol_error(json_t *id, int code, const char *message);
