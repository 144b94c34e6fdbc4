/* The gateway's route table, and what a handler may do with a request. The frame authenticates,
 * reads and parses the body, and turns a handler's error into E2B's error reply. */
#pragma once

#include "common/base/json.h"
#include "common/http/server.h"
#include "common/rpc/client.h"

/* Each level includes those before it. */
enum api_access {
    API_PUBLIC,   /* no key: the handler checks whatever stands in for one */
    API_READ,     /* any key of the team */
    API_WRITE,    /* a member's key */
    API_ADMIN,    /* manages the team's keys */
    API_OPERATOR, /* an admin key of the team `default`: manages the cluster */
};

enum api_body {
    API_NO_BODY,
    API_LIST,   /* none, and the reply can be long, so few are made at once */
    API_JSON,   /* an object of at most API_BODY_MAX bytes; an absent body is {} */
    API_STREAM, /* the handler reads request->http itself */
};

enum {
    API_BODY_MAX = 1 << 20,
};

struct api_request {
    struct http_exchange *http;
    const char *team;       /* the team's id, which is also its name; "" on a public route */
    enum api_access access; /* what the key allows */
    json_t *body;           /* for API_JSON; owned by the frame */
    const struct api_route *route;
    const struct identity *caller;
    bool has_slot; /* among the lists that are being made */
    /* A handler may set the first two before it replies. Both are borrowed. */
    struct {
        const char *team;     /* whose log the call goes in, if not the caller's */
        const json_t *detail; /* what it sets, if none of that is secret */
        bool done;
    } audit;
};

/* Runs in a task. It replies and returns true, or returns false having sent nothing. */
typedef bool api_handler(struct api_request *request, struct error *err);

struct api_route {
    const char *method;
    /* As in the OpenAPI file: "/sandboxes/{sandboxID}/pause". A parameter is one whole segment; a
     * literal segment wins over one. */
    const char *path;
    enum api_access access;
    enum api_body body;
    api_handler *handle;
};

/* `routes` must stay valid. Each must also be in a file of api-gw/openapi/. */
void api_add_routes(const struct api_route *routes, size_t count);

/* The http_handler that serves them. */
bool api_serve(struct http_exchange *exchange, void *context, struct error *err);

/* These are percent-decoded and last as long as the request. An absent one is NULL. */
const char *api_param(const struct api_request *request, const char *name);
const char *api_query(const struct api_request *request, const char *name);
const char *api_header(const struct api_request *request, const char *name);
/* Leaves *value alone if the parameter is absent. */
bool api_query_int(const struct api_request *request, const char *name, int64_t min, int64_t max,
                   int64_t *value, struct error *err);

/* Adds a header to the reply that follows. */
void api_reply_header(struct api_request *request, const char *name, const char *value);
/* Sends the reply and releases `body`, which may be NULL. A GET gets 503 instead if the gateway has
 * no memory in which to hold it. Always true. */
bool api_reply(struct api_request *request, int status, json_t *body);
/* E2B's error object. */
json_t *api_error_json(const struct error *err);

/* For a call that changes nothing, and for one that may boot a template or move memory. */
#define API_CALL_READ (&(const struct rpc_options){.read_only = true})
#define API_CALL_SLOW (&(const struct rpc_options){.timeout_ms = 600000})

/* rpc_call on the scheduler. */
bool api_call(const ProtobufCServiceDescriptor *service, const char *method, const void *message,
              void *reply, const struct rpc_options *options, struct error *err);
