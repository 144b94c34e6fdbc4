/* Calls the cluster that context_settings names. */
#pragma once

#include <signal.h>

#include "common/base/error.h"
#include "common/base/json.h"

struct client_request {
    const char *method;
    const char *url;            /* a whole URL, or a path of the API, which alone gets the key */
    const char *const *headers; /* NULL, or "Name: value" lines that end with NULL */
    /* The body is one of these, or none. */
    const json_t *json;
    const void *data;
    FILE *file;
    size_t size; /* of `data` or `file` */
    /* Optional: takes the body of a successful reply as it comes. Returning false ends the call. */
    bool (*receive)(const char *data, size_t size, void *context, struct error *err);
    void *context;
    bool receive_refusals; /* it takes the body of any other reply too */
    /* Optional: once this is not zero, the call ends with ERROR_CANCELLED. */
    const volatile sig_atomic_t *interrupt;
};

/* A reply that is not 2xx fails with the server's message and the code of its status. `reply` may
 * be NULL; it gets the parsed body, or JSON null if there is none. */
bool client_send(const struct client_request *request, json_t **reply, struct error *err);

/* The usual call: JSON to and from a path of the API. `body` may be NULL and stays the caller's. */
bool client_call(const char *method, const char *path, const json_t *body, json_t **reply,
                 struct error *err);
/* GET of an array, through all its pages. */
bool client_list(const char *path, json_t **rows, struct error *err);

/* A heap string in which each %s is the next argument, percent-encoded. */
char *client_path(const char *format, ...) printf_like(1, 2);

/* Uses the cluster in $CUBE_HOME whatever the environment says. */
void client_use_local(void);
/* Whether there is a cluster to call. */
bool client_is_configured(void);
/* Where a sandbox's port is reached, given the SDK's headers. A heap string. */
char *client_sandbox_url(const json_t *sandbox, int port);
/* After a call: the file of certificates that the cluster is trusted by, or "". */
const char *client_authority(void);
enum error_code client_error_code(long status);
