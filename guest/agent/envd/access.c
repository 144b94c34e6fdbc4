#include "guest/agent/envd/access.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/channel/signature.h"
#include "guest/agent/file/path.h"
#include "guest/agent/system/identity.h"

#define TOKEN_HEADER "X-Access-Token"
#define BASIC "Basic "

bool access_check(struct http_exchange *exchange, struct error *err)
{
    const char *token = http_header(exchange, TOKEN_HEADER);
    return (!text_empty(token) && text_equal_secret(token, identity_token())) ||
           error_set(err, ERROR_UNAUTHENTICATED,
                     "unauthorized access: " TOKEN_HEADER " is missing or wrong");
}

static char *query_or_empty(struct http_exchange *exchange, const char *name)
{
    const char *value = http_query(exchange, name);
    return value ? (char *)value : "";
}

bool access_check_signed(struct http_exchange *exchange, const char *operation, const char *subject,
                         struct error *err)
{
    if (!text_empty(http_header(exchange, TOKEN_HEADER)) || text_empty(identity_token()))
        return access_check(exchange, err);
    const char *signature = http_query(exchange, "signature");
    if (!signature)
        return error_set(err, ERROR_UNAUTHENTICATED, "missing signature query parameter");

    Cube__FileSignature url = CUBE__FILE_SIGNATURE__INIT;
    url.signature = (char *)signature;
    url.operation = (char *)operation;
    url.path = query_or_empty(exchange, subject);
    url.user = query_or_empty(exchange, "username");
    url.expiration = query_or_empty(exchange, "signature_expiration");
    int64_t expires = INT64_MAX;
    if (!signature_made_by(&url, identity_token()) ||
        (*url.expiration && !text_to_int(url.expiration, INT64_MIN, INT64_MAX, &expires)))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid signature");
    return expires >= clock_wall_ms() / 1000 ||
           error_set(err, ERROR_UNAUTHENTICATED, "signature is already expired");
}

bool access_account(struct http_exchange *exchange, struct account *account, struct error *err)
{
    const char *user = http_query(exchange, "username");
    const char *basic = http_header(exchange, "Authorization");
    /* A signature covers only the parameter, so it must not be possible to add a user by header. */
    if (user || !basic || strncasecmp(basic, BASIC, strlen(BASIC)) != 0 ||
        text_empty(http_header(exchange, TOKEN_HEADER)))
        return identity_account(user, account, err);

    basic += strlen(BASIC);
    size_t size = 0;
    auto_free char *decoded = xcalloc(strlen(basic) + 1, 1);
    if (!base64_decode(decoded, &size, basic, strlen(basic)))
        return error_set(err, ERROR_UNAUTHENTICATED, "the Authorization header is not base64");
    decoded[strcspn(decoded, ":")] = '\0';
    return identity_account(decoded, account, err);
}

bool access_path(const struct account *account, const char *path, char out[PATH_MAX],
                 struct error *err)
{
    return path_resolve(path ? path : "", account->home, identity_directory(), out, err);
}
