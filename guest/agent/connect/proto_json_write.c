#include <ctype.h>
#include <inttypes.h>
#include <time.h>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "guest/agent/connect/proto_json.h"
#include "proto/envd_types.pb-c.h"

/* The years 1 to 9999, outside which clients refuse the whole message. */
#define EARLIEST_SECOND INT64_C(-62135596800)
#define LATEST_SECOND INT64_C(253402300799)

char *proto_json_name(const ProtobufCFieldDescriptor *field, char name[PROTO_JSON_NAME_SIZE])
{
    size_t used = 0;
    for (const char *c = field->name; *c && used + 1 < PROTO_JSON_NAME_SIZE; c++)
        if (*c != '_')
            name[used++] = c > field->name && c[-1] == '_' ? (char)toupper(*c) : *c;
    name[used] = '\0';
    return name;
}

static void put(struct evbuffer *out, const char *text)
{
    evbuffer_add(out, text, strlen(text));
}

static void write_string(struct evbuffer *out, const char *text)
{
    const char *end = text + strlen(text), *plain = text;
    put(out, "\"");
    while (text < end) {
        size_t length = text_utf8_length(text, (size_t)(end - text));
        if (length > 0 && (uint8_t)*text >= ' ' && *text != '"' && *text != '\\') {
            text += length;
            continue;
        }
        evbuffer_add(out, plain, (size_t)(text - plain));
        evbuffer_add_printf(out, "\\u%04x", length > 0 ? (unsigned)*text : 0xfffdU);
        plain = ++text;
    }
    evbuffer_add(out, plain, (size_t)(end - plain));
    put(out, "\"");
}

static void write_bytes(struct evbuffer *out, const ProtobufCBinaryData *bytes)
{
    struct evbuffer_iovec room;
    put(out, "\"");
    if (evbuffer_reserve_space(out, (ssize_t)BASE64_SIZE(bytes->len), &room, 1) != 1)
        abort(); /* out of memory, as in xmalloc */
    room.iov_len = base64_encode(room.iov_base, bytes->data, bytes->len);
    evbuffer_commit_space(out, &room, 1);
    put(out, "\"");
}

static void write_timestamp(struct evbuffer *out, const Envd__Timestamp *stamp)
{
    time_t seconds = MIN(MAX(stamp->seconds, EARLIEST_SECOND), LATEST_SECOND);
    struct tm utc;
    gmtime_r(&seconds, &utc);
    evbuffer_add_printf(out, "\"%04d-%02d-%02dT%02d:%02d:%02d.%09dZ\"", utc.tm_year + 1900,
                        utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec,
                        stamp->nanos);
}

static void write_enum(struct evbuffer *out, const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    if (value)
        write_string(out, value->name);
    else
        evbuffer_add_printf(out, "%d", number);
}

static void write_value(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                        const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
        write_string(out, *(char *const *)value);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        write_bytes(out, value);
        break;
    case PROTOBUF_C_TYPE_MESSAGE:
        proto_json_write(out, *(void *const *)value);
        break;
    case PROTOBUF_C_TYPE_ENUM:
        write_enum(out, field->descriptor, *(const int *)value);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        put(out, *(const protobuf_c_boolean *)value ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_INT64:
        evbuffer_add_printf(out, "\"%" PRId64 "\"", *(const int64_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        evbuffer_add_printf(out, "%" PRIu32, *(const uint32_t *)value);
        break;
    default:
        evbuffer_add_printf(out, "%" PRId32, *(const int32_t *)value);
        break;
    }
}

/* Only strings and messages are repeated, so each item is a pointer. */
static void write_repeated(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                           void *const *items, size_t count)
{
    bool map = field->descriptor == &envd__map_entry__descriptor;
    put(out, map ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        put(out, i > 0 ? "," : "");
        if (map) {
            const Envd__MapEntry *pair = items[i];
            write_string(out, pair->key);
            put(out, ":");
            write_string(out, pair->value);
        } else {
            write_value(out, field, &items[i]);
        }
    }
    put(out, map ? "}" : "]");
}

static bool is_present(const ProtobufCFieldDescriptor *field, const void *quantifier,
                       const void *value)
{
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier > 0;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == field->id;
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
        return !text_empty(*(char *const *)value);
    case PROTOBUF_C_TYPE_BYTES:
        return ((const ProtobufCBinaryData *)value)->len > 0;
    case PROTOBUF_C_TYPE_MESSAGE:
        return *(void *const *)value != NULL;
    case PROTOBUF_C_TYPE_INT64:
        return *(const int64_t *)value != 0;
    default:
        return *(const uint32_t *)value != 0;
    }
}

void proto_json_write(struct evbuffer *out, const void *message)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    if (type == &envd__timestamp__descriptor) {
        write_timestamp(out, message);
        return;
    }
    const char *separator = "";
    put(out, "{");
    for (size_t i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        const void *quantifier = (const char *)message + field->quantifier_offset;
        const void *value = (const char *)message + field->offset;
        char name[PROTO_JSON_NAME_SIZE];
        if (!is_present(field, quantifier, value))
            continue;
        evbuffer_add_printf(out, "%s\"%s\":", separator, proto_json_name(field, name));
        separator = ",";
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_repeated(out, field, *(void *const *const *)value, *(const size_t *)quantifier);
        else
            write_value(out, field, value);
    }
    put(out, "}");
}
