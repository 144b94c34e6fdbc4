#include "common/base/message.h"

#include "common/base/alloc.h"
#include "common/base/file.h"

#define STORED_MESSAGE_MAX (256 * MIB)

void message_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

uint8_t *message_pack(const void *message, size_t *size)
{
    uint8_t *data = xmalloc(protobuf_c_message_get_packed_size(message));
    *size = protobuf_c_message_pack(message, data);
    return data;
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
    return protobuf_c_message_unpack(type, NULL, size, data);
}

void message_set_text(char **field, const char *text)
{
    char *old = *field;
    *field = xstrdup(text);
    if (old != protobuf_c_empty_string)
        free(old);
}

void *message_copy(const void *message)
{
    size_t size;
    auto_free uint8_t *data = message_pack(message, &size);
    void *copy = message_unpack(((const ProtobufCMessage *)message)->descriptor, data, size);
    if (!copy)
        abort();
    return copy;
}

bool message_save(const char *path, const void *message, struct error *err)
{
    size_t size;
    auto_free uint8_t *data = message_pack(message, &size);
    return file_replace(path, data, size, 0600, err);
}

void *message_load(const char *path, const ProtobufCMessageDescriptor *type, struct error *err)
{
    size_t size;
    auto_free char *data = file_read(path, STORED_MESSAGE_MAX, &size, err);
    void *message = data ? message_unpack(type, data, size) : NULL;
    if (data && !message)
        error_format(err, ERROR_CORRUPT, "%s is damaged: it is not a %s", path, type->short_name);
    return message;
}
