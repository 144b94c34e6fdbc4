#include "vswitch/egress/echo.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/url.h"

/* On the heap. */
static char *replace_all(const char *text, const char *old, const char *new)
{
    char *result = xmalloc(strlen(text) + strlen(text) / strlen(old) * strlen(new) + 1);
    char *end = result;
    for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
        end = stpcpy(mempcpy(end, text, (size_t)(found - text)), new);
    stpcpy(end, text);
    return result;
}

static void replace_in_fields(struct http_headers *headers, const char *old, const char *new)
{
    struct http_headers changed = {0};
    for (size_t i = 0; i < headers->count; i++) {
        const struct http_field *field = &headers->fields[i];
        auto_free char *value =
            strstr(field->value, old) ? replace_all(field->value, old, new) : NULL;
        http_headers_add(&changed, field->name, value ? value : field->value);
    }
    http_headers_clear(headers);
    *headers = changed;
}

static void conceal(struct http_headers *reply, const struct echo_secret *secret)
{
    auto_free char *encoded_value = url_encode(secret->value);
    auto_free char *encoded_placeholder = url_encode(secret->sent);
    replace_in_fields(reply, secret->value, secret->sent);
    if (!text_equal(encoded_value, secret->value))
        replace_in_fields(reply, encoded_value, encoded_placeholder);
}

void echo_conceal(struct http_headers *reply, const struct echo_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (strlen(secrets->items[i].value) >= ECHO_SECRET_MIN &&
            http_headers_size(reply) <= ECHO_HEAD_MAX)
            conceal(reply, &secrets->items[i]);
    }
    if (http_headers_size(reply) > ECHO_HEAD_MAX)
        http_headers_clear(reply);
}

void echo_prepare_mask(struct mask *mask, const struct echo_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const char *value = secrets->items[i].value;
        if (strlen(value) < ECHO_SECRET_MIN)
            continue;
        auto_free char *encoded = url_encode(value);
        mask_add(mask, value);
        if (!text_equal(encoded, value))
            mask_add(mask, encoded);
    }
}

void echo_secrets_clear(struct echo_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        free(secrets->items[i].sent);
        free(secrets->items[i].value);
    }
    free(secrets->items);
    *secrets = (struct echo_secrets){0};
}
