/* JSON is turned into the binary form and then unpacked, so both forms meet the same decoder. */
#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "guest/agent/connect/proto_json.h"
#include "proto/envd_types.pb-c.h"

enum {
    /* More than a command may have of arguments. */
    VALUES_MAX = 1 << 18
};

static bool encode_message(struct evbuffer *out, const ProtobufCMessageDescriptor *type,
                           json_t *object, struct error *err);

static void free_buffer(struct evbuffer **buffer)
{
    evbuffer_free(*buffer);
}

static void put_varint(struct evbuffer *out, uint64_t value)
{
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        evbuffer_add(out, &byte, 1);
    } while (value >>= 7);
}

static bool put_number(struct evbuffer *out, uint32_t id, uint64_t value)
{
    put_varint(out, id << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(out, value);
    return true;
}

static bool put_bytes(struct evbuffer *out, uint32_t id, const void *data, size_t size)
{
    put_varint(out, id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(out, size);
    return size == 0 || evbuffer_add(out, data, size) == 0;
}

static bool expected(const ProtobufCFieldDescriptor *field, const char *what, struct error *err)
{
    return error_set(err, ERROR_INVALID, "'%s' must be %s", field->name, what);
}

static bool encode_integer(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                           const json_t *value, struct error *err)
{
    int64_t min = INT32_MIN, max = INT32_MAX, number = json_integer_value(value);
    if (field->type == PROTOBUF_C_TYPE_UINT32)
        min = 0, max = UINT32_MAX;
    else if (field->type == PROTOBUF_C_TYPE_INT64)
        min = INT64_MIN, max = INT64_MAX;
    if (json_is_string(value) ? !text_to_int(json_string_value(value), min, max, &number)
                              : !json_is_integer(value) || number < min || number > max)
        return expected(field, "a whole number within its range", err);
    if (field->type == PROTOBUF_C_TYPE_SINT32)
        number = number < 0 ? -2 * number - 1 : 2 * number;
    return put_number(out, field->id, (uint64_t)number);
}

static bool encode_enum(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                        const json_t *value, struct error *err)
{
    if (!json_is_string(value))
        return encode_integer(out, field, value, err);
    const ProtobufCEnumValue *known =
        protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, json_string_value(value));
    return known ? put_number(out, field->id, (uint64_t)known->value)
                 : error_set(err, ERROR_INVALID, "'%s' cannot be %s", field->name,
                             json_string_value(value));
}

static bool encode_base64(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                          const json_t *value, struct error *err)
{
    size_t size = 0, length = json_string_length(value);
    auto_free void *data = xmalloc(length + 1);
    if (!json_is_string(value) || !base64_decode(data, &size, json_string_value(value), length))
        return expected(field, "base64", err);
    return put_bytes(out, field->id, data, size);
}

static bool encode_nested(struct evbuffer *out, const ProtobufCFieldDescriptor *field,
                          json_t *value, struct error *err)
{
    if (!json_is_object(value))
        return expected(field, "an object", err);
    auto_cleanup(free_buffer) struct evbuffer *inner = evbuffer_new();
    return encode_message(inner, field->descriptor, value, err) &&
           put_bytes(out, field->id, evbuffer_pullup(inner, -1), evbuffer_get_length(inner));
}

static bool encode_value(struct evbuffer *out, const ProtobufCFieldDescriptor *field, json_t *value,
                         struct error *err)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
        return json_is_string(value)
                   ? put_bytes(out, field->id, json_string_value(value), json_string_length(value))
                   : expected(field, "a string", err);
    case PROTOBUF_C_TYPE_BOOL:
        return json_is_boolean(value) ? put_number(out, field->id, json_is_true(value))
                                      : expected(field, "true or false", err);
    case PROTOBUF_C_TYPE_BYTES:
        return encode_base64(out, field, value, err);
    case PROTOBUF_C_TYPE_ENUM:
        return encode_enum(out, field, value, err);
    case PROTOBUF_C_TYPE_MESSAGE:
        return encode_nested(out, field, value, err);
    default:
        return encode_integer(out, field, value, err);
    }
}

static bool encode_map(struct evbuffer *out, const ProtobufCFieldDescriptor *field, json_t *map,
                       struct error *err)
{
    const char *key;
    json_t *value;
    if (!json_is_object(map))
        return expected(field, "an object", err);
    json_object_foreach (map, key, value) {
        if (!json_is_string(value))
            return error_set(err, ERROR_INVALID, "'%s' of '%s' must be a string", key, field->name);
        auto_json json_t *pair = json_pack("{s:s,s:O}", "key", key, "value", value);
        if (!encode_nested(out, field, pair, err))
            return false;
    }
    return true;
}

static bool encode_field(struct evbuffer *out, const ProtobufCFieldDescriptor *field, json_t *value,
                         struct error *err)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return encode_value(out, field, value, err);
    if (field->descriptor == &envd__map_entry__descriptor)
        return encode_map(out, field, value, err);
    if (!json_is_array(value))
        return expected(field, "an array", err);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!encode_value(out, field, json_array_get(value, i), err))
            return false;
    return true;
}

static bool encode_message(struct evbuffer *out, const ProtobufCMessageDescriptor *type,
                           json_t *object, struct error *err)
{
    for (size_t i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        char name[PROTO_JSON_NAME_SIZE];
        json_t *value = json_object_get(object, proto_json_name(field, name));
        if (!value)
            value = json_object_get(object, field->name);
        if (value && !json_is_null(value) && !encode_field(out, field, value, err))
            return false;
    }
    return true;
}

void *proto_json_read(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
                      struct error *err)
{
    if (!json_check(text, size, VALUES_MAX, NULL, err)) {
        error_format_prefix(err, "the request");
        return NULL;
    }
    json_error_t problem;
    auto_json json_t *object = size ? json_loadb(text, size, 0, &problem) : json_object();
    if (!object && json_error_code(&problem) == json_error_null_character) {
        error_format(err, ERROR_INVALID, "a string in the request holds a NUL character");
        return NULL;
    }
    if (!json_is_object(object)) {
        error_format(err, ERROR_INVALID, "the request is not a JSON object%s%s", object ? "" : ": ",
                     object ? "" : problem.text);
        return NULL;
    }
    auto_cleanup(free_buffer) struct evbuffer *wire = evbuffer_new();
    if (!encode_message(wire, type, object, err))
        return NULL;
    void *message = message_unpack(type, evbuffer_pullup(wire, -1), evbuffer_get_length(wire));
    if (!message)
        error_format(err, ERROR_INVALID, "the request is not a %s", type->short_name);
    return message;
}
