/* The header fields of one HTTP message, in order. Names match without regard to case. A zeroed
 * struct is empty and ready. */
#pragma once

#include "common/base/cleanup.h"
#include "common/base/error.h"

enum {
    HTTP_HEAD_MAX = 64 << 10, /* bytes in a start line and its fields */
    HTTP_FIELDS_MAX = 128,
};

/* The length of a body that is sent without one. */
#define HTTP_LENGTH_UNKNOWN ((int64_t)-1)

struct http_field {
    char *name, *value;
};

struct http_headers {
    struct http_field *fields;
    size_t count;
};

/* The first value of that name, or NULL. */
const char *http_headers_get(const struct http_headers *headers, const char *name);
/* Whether any field of that name lists `token`, as in "Accept-Encoding: br, gzip;q=1". */
bool http_headers_has_token(const struct http_headers *headers, const char *name,
                            const char *token);
/* Of their names and values. */
size_t http_headers_size(const struct http_headers *headers);

/* These copy, and turn control characters into spaces, so no text can forge a field. */
void http_headers_add(struct http_headers *headers, const char *name, const char *value);
void http_headers_set(struct http_headers *headers, const char *name, const char *value);
/* For a field that a peer sent: refuses bad characters, and more than HTTP_FIELDS_MAX. */
bool http_headers_receive(struct http_headers *headers, const char *name, size_t name_length,
                          const char *value, size_t value_length, struct error *err);
/* Adds the fields of `from` that a proxy passes on: all but Host, Content-Length, Expect and those
 * that concern one connection. */
void http_headers_pass_on(struct http_headers *to, const struct http_headers *from);

void http_headers_remove(struct http_headers *headers, const char *name);
void http_headers_clear(struct http_headers *headers);

#define auto_headers auto_cleanup(http_headers_clear)
