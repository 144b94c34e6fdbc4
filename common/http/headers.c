#include "common/http/headers.h"

#include <ctype.h>
#include <string.h>

#include "common/base/alloc.h"

/* Each hop makes these for itself. */
static const char *const per_hop[] = {
    "Connection",
    "Content-Length",
    "Expect",
    "Host",
    "Keep-Alive",
    "Proxy-Authenticate",
    "Proxy-Authorization",
    "Proxy-Connection",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
};

static bool is_control(char c)
{
    return ((unsigned char)c < ' ' && c != '\t') || c == 0x7f;
}

static bool is_token(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("!#$%&'*+-.^_`|~", c));
}

/* Name and value share one allocation, which `name` owns. */
static void append(struct http_headers *headers, const char *name, size_t name_length,
                   const char *value, size_t value_length)
{
    size_t size = name_length + 1 + value_length;
    char *text = xmalloc(size + 1);
    memcpy(text, name, name_length);
    memcpy(text + name_length + 1, value, value_length);
    text[name_length] = text[size] = '\0';
    for (size_t i = 0; i < size; i++)
        if (i != name_length && is_control(text[i]))
            text[i] = ' ';
    array_append(headers->fields, headers->count,
                 ((struct http_field){text, text + name_length + 1}));
}

const char *http_headers_get(const struct http_headers *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (strcasecmp(headers->fields[i].name, name) == 0)
            return headers->fields[i].value;
    return NULL;
}

static bool lists(const char *list, const char *token)
{
    while (*(list += strspn(list, " \t,"))) {
        size_t length = strcspn(list, " \t,;");
        if (length == strlen(token) && strncasecmp(list, token, length) == 0)
            return true;
        list += strcspn(list, ",");
    }
    return false;
}

bool http_headers_has_token(const struct http_headers *headers, const char *name, const char *token)
{
    for (size_t i = 0; i < headers->count; i++)
        if (strcasecmp(headers->fields[i].name, name) == 0 &&
            lists(headers->fields[i].value, token))
            return true;
    return false;
}

size_t http_headers_size(const struct http_headers *headers)
{
    size_t size = 0;
    for (size_t i = 0; i < headers->count; i++)
        size += strlen(headers->fields[i].name) + strlen(headers->fields[i].value);
    return size;
}

void http_headers_add(struct http_headers *headers, const char *name, const char *value)
{
    append(headers, name, strlen(name), value, strlen(value));
}

void http_headers_set(struct http_headers *headers, const char *name, const char *value)
{
    http_headers_remove(headers, name);
    http_headers_add(headers, name, value);
}

bool http_headers_receive(struct http_headers *headers, const char *name, size_t name_length,
                          const char *value, size_t value_length, struct error *err)
{
    if (headers->count >= HTTP_FIELDS_MAX)
        return error_set(err, ERROR_TOO_LARGE, "there are over %d header fields", HTTP_FIELDS_MAX);
    size_t valid = 0;
    while (valid < name_length && is_token(name[valid]))
        valid++;
    if (valid == 0 || valid < name_length)
        return error_set(err, ERROR_INVALID, "a header field's name is not valid");
    while (value_length && (value[value_length - 1] == ' ' || value[value_length - 1] == '\t'))
        value_length--;
    for (size_t i = 0; i < value_length; i++)
        if (is_control(value[i]))
            return error_set(err, ERROR_INVALID, "the header field %.*s has a control character",
                             (int)name_length, name);
    append(headers, name, name_length, value, value_length);
    return true;
}

static bool is_per_hop(const struct http_headers *headers, const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(per_hop); i++)
        if (strcasecmp(name, per_hop[i]) == 0)
            return true;
    return http_headers_has_token(headers, "Connection", name);
}

void http_headers_pass_on(struct http_headers *to, const struct http_headers *from)
{
    for (size_t i = 0; i < from->count; i++)
        if (!is_per_hop(from, from->fields[i].name))
            http_headers_add(to, from->fields[i].name, from->fields[i].value);
}

void http_headers_remove(struct http_headers *headers, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < headers->count; i++) {
        if (strcasecmp(headers->fields[i].name, name) == 0)
            free(headers->fields[i].name);
        else
            headers->fields[kept++] = headers->fields[i];
    }
    headers->count = kept;
}

void http_headers_clear(struct http_headers *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        free(headers->fields[i].name);
    free(headers->fields);
    *headers = (struct http_headers){0};
}
