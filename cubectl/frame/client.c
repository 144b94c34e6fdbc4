#include "cubectl/frame/client.h"

#include <curl/curl.h>
#include <stdarg.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "cubectl/cluster/local.h"
#include "cubectl/context/context.h"

#define REPLY_MAX (256 * MIB)

enum {
    CONNECT_TIMEOUT_SECONDS = 10
};

static bool local_only;
/* The client's settings, by the names of the SDKs' variables. */
static json_t *settings;
/* One handle keeps its connections between calls. */
static CURL *curl;

struct transfer {
    const struct client_request *request;
    char *body;
    size_t size;
    struct error *err;
    bool refused; /* by us, with `err` filled */
};

void client_use_local(void)
{
    local_only = true;
}

static bool prepare(struct error *err)
{
    if (!settings)
        settings = local_only ? local_environment(err) : context_settings(err);
    if (!curl)
        curl = curl_easy_init();
    return settings && (curl || error_set(err, ERROR_INTERNAL, "cannot start libcurl"));
}

bool client_is_configured(void)
{
    return prepare(NULL);
}

static long reply_status(void)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, size_t unit, size_t size, void *argument)
{
    (void)unit;
    struct transfer *transfer = argument;
    const struct client_request *request = transfer->request;
    if (request->receive && (reply_status() / 100 == 2 || request->receive_refusals)) {
        transfer->refused = !request->receive(data, size, request->context, transfer->err);
    } else if (transfer->size + size > REPLY_MAX) {
        transfer->refused = !error_set(transfer->err, ERROR_TOO_LARGE, "the reply is too large");
    } else {
        transfer->body = xreallocarray(transfer->body, transfer->size + size + 1, 1);
        *(char *)mempcpy(transfer->body + transfer->size, data, size) = '\0';
        transfer->size += size;
    }
    return transfer->refused ? 0 : size;
}

static int on_progress(void *request, curl_off_t download_size, curl_off_t downloaded,
                       curl_off_t upload_size, curl_off_t uploaded)
{
    (void)download_size, (void)downloaded, (void)upload_size, (void)uploaded;
    return *((const struct client_request *)request)->interrupt != 0;
}

static struct curl_slist *make_headers(const struct client_request *request)
{
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    auto_free char *key = xasprintf("X-API-Key: %s", json_get_text(settings, "E2B_API_KEY"));
    if (*request->url == '/')
        headers = curl_slist_append(headers, key);
    if (request->json)
        headers = curl_slist_append(headers, "Content-Type: application/json");
    for (const char *const *line = request->headers; line && *line; line++)
        headers = curl_slist_append(headers, *line);
    return headers;
}

static CURLcode perform(struct transfer *transfer, const char *url, char cause[CURL_ERROR_SIZE])
{
    const struct client_request *request = transfer->request;
    const char *trusted = json_get_text(settings, "SSL_CERT_FILE");
    auto_free char *json = request->json ? json_dumps(request->json, JSON_COMPACT) : NULL;
    struct curl_slist *headers = make_headers(request);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cubectl/" CUBE_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)(CONNECT_TIMEOUT_SECONDS * time_scale()));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, request);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!request->interrupt);
    if (text_after(url, "http://127."))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    if (*trusted)
        curl_easy_setopt(curl, CURLOPT_CAINFO, trusted);
    if (request->file) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_READDATA, request->file);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->size);
    } else if (json || request->data) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                         (curl_off_t)(json ? strlen(json) : request->size));
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json ? json : request->data);
    }
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);
    return result;
}

enum error_code client_error_code(long status)
{
    for (enum error_code code = ERROR_INTERNAL; code < ERROR_CODE_COUNT; code++)
        if (error_http_status(code) == status)
            return code;
    return ERROR_INTERNAL;
}

bool client_send(const struct client_request *request, json_t **reply, struct error *err)
{
    if (!prepare(err))
        return false;
    const char *origin = *request->url == '/' ? json_get_text(settings, "E2B_API_URL") : "";
    auto_free char *url = xasprintf("%s%s", origin, request->url);
    char cause[CURL_ERROR_SIZE] = "";
    struct transfer transfer = {.request = request, .err = err};
    CURLcode result = perform(&transfer, url, cause);
    auto_free char *text = transfer.body;
    if (transfer.refused)
        return false;
    if (result != CURLE_OK)
        return error_set(err,
                         result == CURLE_ABORTED_BY_CALLBACK ? ERROR_CANCELLED : ERROR_UNAVAILABLE,
                         "%s", *cause ? cause : curl_easy_strerror(result));

    auto_json json_t *body = text ? json_loads(text, JSON_DECODE_ANY, NULL) : json_null();
    long status = reply_status();
    if (status / 100 != 2 && *json_get_text(body, "message"))
        return error_set(err, client_error_code(status), "%s", json_get_text(body, "message"));
    if (status / 100 != 2)
        return error_set(err, client_error_code(status), "the server answered %ld", status);
    if (reply && !body)
        return error_set(err, ERROR_INTERNAL, "the server's reply is not JSON");
    if (reply)
        *reply = take_pointer(&body);
    return true;
}

bool client_call(const char *method, const char *path, const json_t *body, json_t **reply,
                 struct error *err)
{
    return client_send(&(struct client_request){.method = method, .url = path, .json = body}, reply,
                       err);
}

bool client_list(const char *path, json_t **rows, struct error *err)
{
    auto_json json_t *all = json_array();
    auto_free char *next = xstrdup(path);
    for (;;) {
        auto_json json_t *page = NULL;
        if (!client_call("GET", next, NULL, &page, err))
            return false;
        json_array_extend(all, page);
        struct curl_header *token;
        if (curl_easy_header(curl, "X-Next-Token", 0, CURLH_HEADER, -1, &token) || !*token->value)
            break;
        auto_free char *parameter = client_path("nextToken=%s", token->value);
        free(next);
        next = xasprintf("%s%c%s", path, strchr(path, '?') ? '&' : '?', parameter);
    }
    *rows = take_pointer(&all);
    return true;
}

char *client_path(const char *format, ...)
{
    char *path = xstrdup("");
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
        auto_free char *before = path;
        char *escaped = curl_easy_escape(NULL, va_arg(arguments, const char *), 0);
        path = xasprintf("%s%.*s%s", before, (int)(mark - format), format, escaped ? escaped : "");
        curl_free(escaped);
    }
    va_end(arguments);
    auto_free char *before = path;
    return xasprintf("%s%s", before, format);
}

char *client_sandbox_url(const json_t *sandbox, int port)
{
    const char *shared = json_get_text(settings, "E2B_SANDBOX_URL");
    return *shared ? xstrdup(shared)
                   : xasprintf("https://%d-%s.%s", port, json_get_text(sandbox, "sandboxID"),
                               json_get_text(sandbox, "domain"));
}

const char *client_authority(void)
{
    return json_get_text(settings, "SSL_CERT_FILE");
}
