/* The server side of the Connect protocol, in its JSON and binary forms. */
#pragma once

#include "common/base/message.h"
#include "common/http/server.h"

enum {
    CONNECT_MESSAGE_MAX = 16 << 20,
    CONNECT_KEEPALIVE_DEFAULT_MS = 90000,
};

struct connect_call;

/* `request` is the method's first input message. A handler that sends nothing replies with an empty
 * message. Its error reaches the client in Connect's form, after whatever it has sent. */
typedef bool connect_handler(struct connect_call *call, const void *request, struct error *err);

enum connect_kind {
    CONNECT_UNARY,
    CONNECT_SERVER_STREAM,
    CONNECT_CLIENT_STREAM
};

struct connect_method {
    const char *name;
    enum connect_kind kind;
    connect_handler *handle;
};

struct connect_service {
    const ProtobufCServiceDescriptor *descriptor;
    const struct connect_method *methods;
    size_t method_count;
};

bool connect_serve(struct http_exchange *exchange, const struct connect_service *service,
                   const char *method, struct error *err);

struct http_exchange *connect_exchange(const struct connect_call *call);
/* What Connect-Timeout-Ms says; 0 if there is no limit. */
int64_t connect_timeout_ms(const struct connect_call *call);

/* The next message of a client's stream, which the caller frees; *message is NULL at the end. */
bool connect_receive(struct connect_call *call, void **message, struct error *err);

/* Queues a reply. It may wait, when much is queued. */
bool connect_send(struct connect_call *call, const void *message, struct error *err);
/* For a server stream with nothing more to send for now. It sends what is queued, or else waits for
 * `signal` or until `keepalive` is due; the caller then looks for news again. Fails once the client
 * has gone or its time-out has passed. */
bool connect_wait(struct connect_call *call, struct task_signal *signal, const void *keepalive,
                  struct error *err);
