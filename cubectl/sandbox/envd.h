/* Requests to a sandbox's envd, through the proxy. They stream both ways, which libcurl's do not.
 * Every call waits, or blocks outside a task. */
#pragma once

#include "common/base/json.h"
#include "common/http/client.h"

struct envd {
    char *id, *url;
    char *token;      /* "" if each request is signed */
    char *authority;  /* a file of certificates to trust beside the system's, or "" */
    const char *user; /* NULL: the template's */
    struct http_client *idle;
};

/* Asks the API for the sandbox, which resumes it if it is paused. `envd` starts zeroed. */
bool envd_open(struct envd *envd, const char *id, const char *user, struct error *err);
void envd_close(struct envd *envd);

#define auto_envd auto_cleanup(envd_close)

/* A new connection, with a request begun on it as by http_client_begin; or NULL. */
struct http_client *envd_begin(const struct envd *envd, const char *method, const char *target,
                               const char *content_type, int64_t length, struct error *err);
/* Reads the head of the reply. A refusal fails with its message and the code of its status. */
bool envd_accepted(const struct envd *envd, struct http_client *client, struct error *err);

/* A POST of `body`, or a GET if that is NULL. `reply` may be NULL. */
bool envd_call(struct envd *envd, const char *target, const json_t *body, json_t **reply,
               struct error *err);
/* A connection that has been upgraded, whose transport now carries raw bytes; or NULL. */
struct http_client *envd_upgrade(const struct envd *envd, const char *target, struct error *err);
