#include "common/http/wire/body.h"

#include "common/base/alloc.h"

enum {
    COLLECT_FIRST_SIZE = 4096
};

struct body_reader body_reader_for(const struct head *head, enum head_kind kind)
{
    if (head->chunked)
        return (struct body_reader){.framing = BODY_CHUNKED};
    if (head->length != HTTP_LENGTH_UNKNOWN)
        return (struct body_reader){.left = (uint64_t)head->length};
    return (struct body_reader){.framing = kind == HEAD_REQUEST ? BODY_COUNTED : BODY_UNTIL_CLOSE};
}

bool body_done(const struct body_reader *body)
{
    if (body->framing == BODY_COUNTED)
        return body->left == 0;
    return body->framing == BODY_CHUNKED ? chunked_done(&body->chunked) : body->closed;
}

static ssize_t cut_short(struct error *err)
{
    error_format(err, ERROR_UNAVAILABLE, "the connection was closed before the body's end");
    return -1;
}

ssize_t body_read(struct body_reader *body, struct transport *transport, void *data, size_t size,
                  int64_t timeout_ms, struct error *err)
{
    if (body->framing == BODY_COUNTED)
        size = MIN(size, body->left);
    ssize_t count = 0;
    while (count == 0 && !body_done(body)) {
        count = transport_read(transport, data, size, timeout_ms, err);
        if (count < 0)
            return -1;
        if (body->framing == BODY_UNTIL_CLOSE) {
            body->closed = count == 0;
        } else if (count == 0) {
            return cut_short(err);
        } else if (body->framing == BODY_COUNTED) {
            body->left -= (uint64_t)count;
        } else {
            size_t received = (size_t)count, used = received;
            count = chunked_decode(&body->chunked, data, received, &used, err);
            transport_unread(transport, (char *)data + used, received - used);
        }
    }
    return count;
}

ssize_t body_read_into(struct body_reader *body, struct transport *transport, int pipe, size_t size,
                       int64_t timeout_ms, struct error *err)
{
    if (body->left == 0)
        return 0;
    ssize_t count = transport_read_into(transport, pipe, MIN(size, body->left), timeout_ms, err);
    if (count > 0)
        body->left -= (uint64_t)count;
    return count == 0 ? cut_short(err) : count;
}

bool body_write(struct transport *transport, struct evbuffer *head, bool chunked, const void *data,
                size_t size, bool last, int64_t timeout_ms, struct error *err)
{
    static const char ending[] = "\r\n0\r\n\r\n";
    char size_line[24];
    struct iovec parts[] = {
        {evbuffer_pullup(head, -1), evbuffer_get_length(head)},
        {size_line, 0},
        {(void *)data, size},
        {(char *)ending + (size ? 0 : 2), 0},
    };
    if (chunked && size) {
        parts[1].iov_len = (size_t)snprintf(size_line, sizeof(size_line), "%zx\r\n", size);
        parts[3].iov_len = 2;
    }
    if (chunked && last)
        parts[3].iov_len += sizeof(ending) - 3;
    bool sent = transport_write_parts(transport, parts, ARRAY_SIZE(parts), timeout_ms, err);
    evbuffer_drain(head, evbuffer_get_length(head));
    return sent;
}

char *body_collect(body_source *read, void *source, size_t max_size, size_t *size,
                   struct error *err)
{
    size_t room = COLLECT_FIRST_SIZE, filled = 0;
    auto_free char *data = xmalloc(room);
    ssize_t count;
    while ((count = read(source, data + filled, room - filled, err)) > 0) {
        filled += (size_t)count;
        if (filled > max_size) {
            error_format(err, ERROR_TOO_LARGE, "the body is over the limit of %zu bytes", max_size);
            return NULL;
        }
        if (filled == room)
            data = xreallocarray(data, room *= 2, 1);
    }
    if (count < 0)
        return NULL;
    data[filled] = '\0';
    if (size)
        *size = filled;
    return take_pointer(&data);
}
