#include "common/http/wire/head.h"

#include <ctype.h>
#include <http_parser.h>

#include "common/base/alloc.h"
#include "common/base/text.h"

enum {
    FIRST_READ_SIZE = 4096
};

struct parse {
    struct head *head;
    const char *name; /* of the field whose value comes next */
    size_t name_length;
    bool complete, failed;
    struct error *err;
};

/* The parser gets the head in one piece, so each callback has a whole token. */

static int on_target(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    free(parse->head->target);
    parse->head->target = xstrndup(at, length);
    return 0;
}

static int on_name(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    parse->name = at;
    parse->name_length = length;
    return 0;
}

static int on_value(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    parse->failed = !http_headers_receive(&parse->head->headers, parse->name, parse->name_length,
                                          at, length, parse->err);
    return parse->failed;
}

static int on_complete(http_parser *parser)
{
    struct parse *parse = parser->data;
    parse->complete = true;
    return 2; /* stop here: bodies are body.c's */
}

/* Every line ends in CR LF, and none continues the one before. */
static bool lines_are_strict(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        int next = i + 1 < size ? text[i + 1] : 0;
        if ((text[i] == '\r') != (next == '\n') ||
            (text[i] == '\n' && (next == ' ' || next == '\t')))
            return false;
    }
    return true;
}

static size_t count_fields(const struct http_headers *headers, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < headers->count; i++)
        count += strcasecmp(headers->fields[i].name, name) == 0;
    return count;
}

static bool read_framing(struct head *head, struct error *err)
{
    const struct http_headers *headers = &head->headers;
    const char *length = http_headers_get(headers, "Content-Length");
    const char *coding = http_headers_get(headers, "Transfer-Encoding");
    if (count_fields(headers, "Content-Length") + count_fields(headers, "Transfer-Encoding") > 1)
        return error_set(err, ERROR_INVALID, "the body's length is stated more than once");
    if (count_fields(headers, "Host") > 1)
        return error_set(err, ERROR_INVALID, "there is more than one Host field");
    if (coding && (head->old || strcasecmp(coding, "chunked") != 0))
        return error_set(err, ERROR_INVALID, "the transfer encoding '%s' is not supported", coding);
    head->chunked = coding != NULL;
    head->length = HTTP_LENGTH_UNKNOWN;
    if (length && !text_to_int(length, 0, INT64_MAX, &head->length))
        return error_set(err, ERROR_INVALID, "'%s' is not a Content-Length", length);
    head->keep_alive = head->old ? http_headers_has_token(headers, "Connection", "keep-alive")
                                 : !http_headers_has_token(headers, "Connection", "close");
    return true;
}

bool head_parse(struct head *head, enum head_kind kind, const char *text, size_t size,
                struct error *err)
{
    static const http_parser_settings settings = {.on_url = on_target,
                                                  .on_header_field = on_name,
                                                  .on_header_value = on_value,
                                                  .on_headers_complete = on_complete};
    if (!lines_are_strict(text, size))
        return error_set(err, ERROR_INVALID, "malformed HTTP: a line is folded or lacks its CR LF");
    struct parse parse = {.head = head, .err = err};
    http_parser parser;
    http_parser_init(&parser, kind == HEAD_REQUEST ? HTTP_REQUEST : HTTP_RESPONSE);
    parser.data = &parse;
    size_t used = http_parser_execute(&parser, &settings, text, size);
    if (parse.failed)
        return false;
    if (parser.http_errno != HPE_OK)
        return error_set(err, ERROR_INVALID, "malformed HTTP: %s",
                         http_errno_description(HTTP_PARSER_ERRNO(&parser)));
    if (!parse.complete || used != size || (kind == HEAD_RESPONSE && parser.status_code < 100))
        return error_set(err, ERROR_INVALID, "malformed HTTP head");
    if (parser.http_major != 1)
        return error_set(err, ERROR_INVALID, "HTTP/%u is not spoken here", parser.http_major);
    head->old = parser.http_minor == 0;
    head->method = http_method_str((enum http_method)parser.method);
    head->status = parser.status_code;
    return read_framing(head, err);
}

/* The size of the head that `text` starts with, or 0. The first `checked` bytes hold no end. An end
 * made of bare line feeds counts, so that it is refused at once instead of awaited. */
static size_t find_end(const char *text, size_t size, size_t checked)
{
    for (size_t i = MAX(checked, (size_t)3); i < size; i++)
        if (text[i] == '\n' && (text[i - 1] == '\n' || memcmp(text + i - 2, "\n\r", 2) == 0))
            return i + 1;
    return 0;
}

bool head_read(struct head *head, enum head_kind kind, struct transport *transport,
               int64_t first_ms, int64_t rest_ms, struct error *err)
{
    size_t room = FIRST_READ_SIZE, size = 0, end = 0;
    char first[FIRST_READ_SIZE], *text = first;
    auto_free char *larger = NULL;
    for (int64_t deadline = deadline_after(first_ms); end == 0;) {
        if (size == HTTP_HEAD_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the head is over %d bytes", HTTP_HEAD_MAX);
        if (size == room) {
            text = larger = xreallocarray(larger, room *= 2, 1);
            if (size == sizeof(first))
                memcpy(larger, first, size);
        }
        ssize_t count =
            transport_read(transport, text + size, room - size, deadline_left(deadline), err);
        if (count <= 0)
            return count == 0 && error_set(err, ERROR_UNAVAILABLE, "the connection was closed");
        if (!isupper((unsigned char)text[0]) && text[0] != '\r')
            return error_set(err, ERROR_INVALID, "this is not plain HTTP");
        if (size == 0)
            deadline = deadline_after(rest_ms);
        end = find_end(text, size + (size_t)count, size);
        size += (size_t)count;
    }
    transport_unread(transport, text + end, size - end);
    return head_parse(head, kind, text, end, err);
}

void head_clear(struct head *head)
{
    free(head->target);
    http_headers_clear(&head->headers);
    *head = (struct head){0};
}

/* These run for each request, so they do without printf. */

static void add_until(struct evbuffer *out, const char *text, const char *stops)
{
    evbuffer_add(out, text, strcspn(text, stops));
}

static void add(struct evbuffer *out, const char *text)
{
    evbuffer_add(out, text, strlen(text));
}

void head_write_request_line(struct evbuffer *out, const char *method, const char *target,
                             const char *host)
{
    add(out, method);
    add(out, " ");
    add_until(out, target, " \r\n");
    add(out, " HTTP/1.1\r\nHost: ");
    add_until(out, host, "\r\n");
    add(out, "\r\n");
}

void head_write_status_line(struct evbuffer *out, int status)
{
    char start[] = "HTTP/1.1 000 ";
    for (int rest = status, at = 11; at >= 9; at--, rest /= 10)
        start[at] = (char)('0' + rest % 10);
    add(out, start);
    add(out, head_reason(status));
    add(out, "\r\n");
}

void head_write_fields(struct evbuffer *out, const struct http_headers *headers)
{
    size_t size = strlen("\r\n");
    for (size_t i = 0; i < headers->count; i++)
        size +=
            strlen(headers->fields[i].name) + strlen(headers->fields[i].value) + strlen(": \r\n");
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(out, (ev_ssize_t)size + 1, &space, 1) != 1)
        abort();
    char *at = space.iov_base;
    for (size_t i = 0; i < headers->count; i++) {
        at = stpcpy(stpcpy(at, headers->fields[i].name), ": ");
        at = stpcpy(stpcpy(at, headers->fields[i].value), "\r\n");
    }
    stpcpy(at, "\r\n");
    space.iov_len = size;
    evbuffer_commit_space(out, &space, 1);
}

const char *head_reason(int status)
{
    const char *reason = http_status_str((enum http_status)status);
    return reason[0] == '<' ? "Unknown" : reason;
}
