#include "scheduler/shared/s3.h"

#include <openssl/hmac.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/bundle/object.h"
#include "common/http/url.h"
#include "common/tls/digest.h"
#include "scheduler/shared/objects.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

enum {
    MAC_SIZE = 32,
    NAME_LENGTH_MAX = 255,
    SECRET_FILE_MAX = 1024,
    CA_FILE_MAX = 256 << 10,
    URL_SECONDS = 900,
    /* The scheduler's own requests carry no more than a few bytes. */
    TIMEOUT_MS = 5000,
};

static struct {
    struct s3_signer signer;
    char *authority, *base, *secret, *authorities;
} server;

static void mac(uint8_t out[MAC_SIZE], const void *key, size_t key_size, const char *text)
{
    uint8_t result[MAC_SIZE];
    HMAC(EVP_sha256(), key, (int)key_size, (const uint8_t *)text, strlen(text), result, NULL);
    memcpy(out, result, MAC_SIZE);
}

char *s3_sign(const struct s3_signer *signer, const char *method, const char *path, time_t now,
              int seconds)
{
    char stamp[CLOCK_TEXT_SIZE], day[9], hashed[DIGEST_TEXT_SIZE], signature[HEX_SIZE(MAC_SIZE)];
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){0}));
    text_copy(day, sizeof day, stamp);
    auto_free char *scope = xasprintf("%s/%s/s3/aws4_request", day, signer->region);
    auto_free char *credential = xasprintf("%s/%s", signer->access_key, scope);
    auto_free char *encoded = url_encode(credential);
    auto_free char *query =
        xasprintf("X-Amz-Algorithm=" ALGORITHM "&X-Amz-Credential=%s&X-Amz-Date=%s"
                  "&X-Amz-Expires=%d&X-Amz-SignedHeaders=host",
                  encoded, stamp, seconds);
    auto_free char *request = xasprintf("%s\n%s\n%s\nhost:%s\n\nhost\nUNSIGNED-PAYLOAD", method,
                                        path, query, signer->authority);
    digest_text(hashed, request, strlen(request));
    auto_free char *statement = xasprintf(ALGORITHM "\n%s\n%s\n%s", stamp, scope, hashed);

    auto_free char *secret = xasprintf("AWS4%s", signer->secret_key);
    const char *steps[] = {signer->region, "s3", "aws4_request", statement};
    uint8_t key[MAC_SIZE];
    mac(key, secret, strlen(secret), day);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        mac(key, key, sizeof key, steps[i]);
    hex_encode(signature, key, sizeof key);
    return xasprintf("%s://%s%s?%s&X-Amz-Signature=%s", signer->scheme, signer->authority, path,
                     query, signature);
}

bool s3_check_endpoint(const char *text, struct error *err)
{
    struct object_url url;
    return object_parse_url(text, &url, err) &&
           (strlen(url.target) <= 1 ||
            error_set(err, ERROR_INVALID, "it takes no path: set bucket and prefix instead"));
}

bool s3_check_name(const char *text, struct error *err)
{
    return text_is_name(text, NAME_LENGTH_MAX) ||
           error_set(err, ERROR_INVALID,
                     "\"%s\" is not a name of letters, digits, '-', '_' and '.'", text);
}

bool s3_check_prefix(const char *text, struct error *err)
{
    auto_free char *copy = xstrdup(text);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (*part && !s3_check_name(part, err))
            return false;
    return true;
}

/* Less a byte order mark and spaces. */
static char *read_secret(const char *path, struct error *err)
{
    auto_free char *text = file_read(path, SECRET_FILE_MAX, NULL, err);
    if (!text)
        return NULL;
    char *secret = text_trim(text + (text_after(text, "\xef\xbb\xbf") ? 3 : 0));
    if (*secret && !strpbrk(secret, "\r\n"))
        return xstrdup(secret);
    error_format(err, ERROR_INVALID, "%s must hold the secret key alone, on one line", path);
    return NULL;
}

bool s3_check_secret_file(const char *path, struct error *err)
{
    auto_free char *secret = read_secret(path, err);
    return secret != NULL;
}

bool s3_check_ca_file(const char *path, struct error *err)
{
    auto_free char *text = file_read(path, CA_FILE_MAX, NULL, err);
    if (text && strstr(text, "PRIVATE KEY"))
        return error_set(err, ERROR_INVALID, "%s holds a private key, and is sent to nodes", path);
    return text && (strstr(text, "-----BEGIN CERTIFICATE-----") ||
                    error_set(err, ERROR_INVALID, "%s holds no certificate in PEM form", path));
}

static void replace(char **field, char *value)
{
    free(*field);
    *field = value;
}

static char *base_path(const struct objects_settings *settings)
{
    char *base = settings->path_style ? xasprintf("/%s", settings->bucket) : xstrdup("");
    auto_free char *prefix = xstrdup(settings->prefix);
    for (char *rest = prefix, *part; (part = strsep(&rest, "/"));)
        if (*part)
            replace(&base, xasprintf("%s/%s", base, part));
    return base;
}

static char *open_store(const struct objects_settings *settings, struct error *err)
{
    if (!*settings->endpoint || !*settings->bucket || !*settings->access_key ||
        !*settings->secret_key_file) {
        error_format(err, ERROR_INVALID,
                     "[store] needs all of endpoint, bucket, access_key and secret_key_file");
        return NULL;
    }
    struct object_url url;
    replace(&server.secret, read_secret(settings->secret_key_file, err));
    replace(&server.authorities, *settings->ca_file
                                     ? file_read(settings->ca_file, CA_FILE_MAX, NULL, err)
                                     : xstrdup(""));
    if (!server.secret || !server.authorities || !object_parse_url(settings->endpoint, &url, err))
        return NULL;
    replace(&server.authority, settings->path_style
                                   ? xstrdup(url.authority)
                                   : xasprintf("%s.%s", settings->bucket, url.authority));
    replace(&server.base, base_path(settings));
    server.signer = (struct s3_signer){url.secure ? "https" : "http", server.authority,
                                       settings->region, settings->access_key, server.secret};
    return xasprintf("%s://%s%s", server.signer.scheme, server.authority, server.base);
}

static char *sign(const char *method, const char *key, const char **authorities)
{
    auto_free char *path = xasprintf("%s/%s", server.base, key);
    *authorities = server.authorities;
    return s3_sign(&server.signer, method, path, time(NULL), URL_SECONDS);
}

static bool call(const char *method, const char *key, ProtobufCBinaryData body,
                 ProtobufCBinaryData *reply, struct error *err)
{
    struct object_request request = {method, .body = body, .timeout_ms = TIMEOUT_MS * time_scale()};
    auto_free char *url = sign(method, key, &request.authorities);
    request.url = url;
    return object_call(&request, reply, err);
}

static bool put(const char *key, ProtobufCBinaryData object, struct error *err)
{
    return call("PUT", key, object, NULL, err);
}

static bool get(const char *key, ProtobufCBinaryData *object, struct error *err)
{
    return call("GET", key, (ProtobufCBinaryData){0}, object, err);
}

static bool find(const char *key, struct error *err)
{
    return call("HEAD", key, (ProtobufCBinaryData){0}, NULL, err);
}

static bool remove_object(const char *key, struct error *err)
{
    return call("DELETE", key, (ProtobufCBinaryData){0}, NULL, err) || err->code == ERROR_NOT_FOUND;
}

const struct object_store object_store_s3 = {
    .kind = "s3",
    .open = open_store,
    .put = put,
    .get = get,
    .find = find,
    .remove = remove_object,
    .sign = sign,
};
