/* One call of a tool. It acts as any client would: with its caller's key at the API, and with the
 * sandbox's tokens at the proxy. Whatever takes an error waits. */
#pragma once

#include "api-gw/mcp/output.h"
#include "common/http/client.h"
#include "common/http/server.h"

enum {
    CALL_ENVD_PORT = 49983
};

struct call {
    /* The request that brought it, for the key. */
    struct http_exchange *exchange;
    json_t *arguments; /* checked against the tool's parameters */
    struct output output;
    /* What the API said of the sandbox, after call_connect. */
    json_t *sandbox;
    /* What it is waiting for, to tell the client. */
    char progress[ERROR_MESSAGE_MAX];
    bool cancelled, timed_out;
    struct transport *stream;
};

/* Frees what it holds, its output too. */
void call_clear(struct call *call);
/* Ends the stream that it follows, now or when it gets to one. Does not wait. */
void call_cancel(struct call *call);
/* A text argument, or "". */
const char *call_text(const struct call *call, const char *name);

/* JSON to and from the API. Takes over `body`, which may be NULL, as may `reply`. */
bool call_api(const struct call *call, const char *method, const char *path, json_t *body,
              json_t **reply, struct error *err);
/* The same for /sandboxes/ID followed by `suffix`, where ID is the argument sandbox_id. */
bool call_sandbox_api(const struct call *call, const char *method, const char *suffix, json_t *body,
                      json_t **reply, struct error *err);
/* Gets that sandbox's tokens, and resumes it if it is paused. */
bool call_connect(struct call *call, struct error *err);

struct port_request {
    int port;
    const char *method, *target;
    const char *header[2]; /* optional: a name and a value */
    /* The body is `json`, or else `data`, or none. */
    const json_t *json;
    const char *content_type;
    const void *data;
    size_t size;
};

/* A request to a port of the sandbox, as the argument `user` if there is one. Returns the client,
 * at the body of a successful reply whose head is in *response; else NULL. `response` may be NULL.
 */
struct http_client *call_port(struct call *call, const struct port_request *request,
                              const struct http_response **response, struct error *err);
/* A unary method of envd. Takes over `message`. `reply` may be NULL. */
bool call_envd(struct call *call, const char *method, json_t *message, json_t **reply,
               struct error *err);

/* Runs `follow`, which reads from the client. Its reads fail once the call is cancelled or
 * `seconds` have passed, and the error then says so. */
bool call_follow(struct call *call, struct http_client *client, int64_t seconds,
                 bool (*follow)(void *context, struct error *err), void *context,
                 struct error *err);
