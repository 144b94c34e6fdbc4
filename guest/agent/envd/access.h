/* Who may use envd, and as which user. Each refusal is ERROR_UNAUTHENTICATED. */
#pragma once

#include "common/http/server.h"
#include "guest/agent/system/account.h"

/* The request must carry the sandbox's X-Access-Token. */
bool access_check(struct http_exchange *exchange, struct error *err);
/* That, or a URL signed for `operation` on what its parameter `subject` names. */
bool access_check_signed(struct http_exchange *exchange, const char *operation, const char *subject,
                         struct error *err);

/* The user that the `username` parameter or Basic authorization names, or else the default one. */
bool access_account(struct http_exchange *exchange, struct account *account, struct error *err);
/* A client's path made absolute for that user. NULL is "". */
bool access_path(const struct account *account, const char *path, char out[PATH_MAX],
                 struct error *err);
