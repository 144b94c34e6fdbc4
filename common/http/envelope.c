#include "common/http/envelope.h"

#include <arpa/inet.h>
#include <string.h>

#include "common/base/alloc.h"

enum {
    END_OF_STREAM = 2
};

struct __attribute__((packed)) header {
    uint8_t flags;
    uint32_t length;
};

char *envelope_pack(const json_t *message, size_t *size)
{
    size_t length = json_dumpb(message, NULL, 0, JSON_COMPACT);
    const struct header header = {.length = htonl((uint32_t)length)};
    *size = sizeof header + length;
    char *envelope = xmalloc(*size);
    json_dumpb(message, mempcpy(envelope, &header, sizeof header), length, JSON_COMPACT);
    return envelope;
}

static bool read_exactly(struct http_client *client, void *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = http_client_read(client, (char *)data + done, size - done, err);
        if (count <= 0)
            return error_set(err, ERROR_UNAVAILABLE,
                             "the sandbox, or the connection to it, ended before the command");
        done += (size_t)count;
    }
    return true;
}

char *envelope_read(struct http_client *client, size_t max_size, bool *last, struct error *err)
{
    struct header header;
    if (!read_exactly(client, &header, sizeof header, err))
        return NULL;
    size_t length = ntohl(header.length);
    if (length > max_size) {
        error_format(err, ERROR_TOO_LARGE, "the sandbox sent an event of %zu bytes", length);
        return NULL;
    }
    *last = header.flags & END_OF_STREAM;
    auto_free char *text = xcalloc(length + 1, 1);
    return read_exactly(client, text, length, err) ? take_pointer(&text) : NULL;
}
