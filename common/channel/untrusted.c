#include "common/channel/untrusted.h"

#include <arpa/inet.h>

#include "common/base/alloc.h"

enum {
    BLOCK_OVERHEAD = 16 /* malloc's own */
};

/* What is freed is not given back, so this bounds the copying too. */
static void *allocate(void *context, size_t size)
{
    size_t *left = context;
    if (size > *left || *left - size < BLOCK_OVERHEAD)
        return NULL;
    *left -= size + BLOCK_OVERHEAD;
    return xmalloc(size);
}

static void release(void *context, void *block)
{
    (void)context;
    free(block);
}

void *untrusted_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                       size_t max_size)
{
    size_t left = 2 * max_size;
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, release, &left}, size,
                                     data);
}

static bool read_in_turns(int fd, void *data, size_t size, int64_t deadline, struct error *err)
{
    for (size_t done = 0; done < size;) {
        if (deadline_left(deadline) == 0 || !task_wait_fd(fd, EV_READ, deadline_left(deadline)))
            return error_set(err, ERROR_TIMEOUT, "timed out waiting to read");
        ssize_t count =
            stream_read_some(fd, (char *)data + done, size - done, deadline_left(deadline), err);
        if (count <= 0)
            return count == 0 && error_set(err, ERROR_UNAVAILABLE, "the connection was closed");
        done += (size_t)count;
    }
    return true;
}

void *untrusted_read(int fd, const ProtobufCMessageDescriptor *type, size_t max_size,
                     int64_t timeout_ms, struct error *err)
{
    int64_t deadline = deadline_after(timeout_ms);
    uint32_t length;
    if (!read_in_turns(fd, &length, sizeof(length), deadline, err))
        return NULL;
    size_t size = ntohl(length);
    if (!stream_message_fits(type, size, max_size, err))
        return NULL;
    auto_free uint8_t *data = xmalloc(size);
    /* Most have come whole, and need no second turn. */
    ssize_t ready = size ? read(fd, data, size) : 0;
    size_t done = (size_t)MAX(ready, 0);
    if (!read_in_turns(fd, data + done, size - done, deadline, err))
        return NULL;
    void *message = untrusted_unpack(type, data, size, max_size);
    if (!message)
        error_format(err, ERROR_INVALID, "a %s is malformed, or has too many fields",
                     type->short_name);
    return message;
}

enum error_code untrusted_code(uint32_t code)
{
    if (code == ERROR_NOT_FOUND || code == ERROR_EXISTS || code == ERROR_CONFLICT)
        return ERROR_INVALID;
    return code == ERROR_CANCELLED || code >= ERROR_CODE_COUNT ? ERROR_INTERNAL
                                                               : (enum error_code)code;
}
