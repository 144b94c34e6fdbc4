/* A message is its fields and then a zero. A field is its place in the schema, counted from one,
 * and a value. A value's first byte is a small number or a text's length, or else picks from a
 * table. */
#include "tests/fuzz.d/daemon/script.h"

#include "common/base/table.h"

enum {
    FROM_TABLE = 0x80,
    NAMED_NUMBER = 0xfe, /* a text follows, whose bytes it is */
    WHOLE_NUMBER = 0xff, /* eight bytes follow */
    DEPTH_MAX = 8,
    /* Protobuf's wire types. */
    WIRE_VARINT = 0,
    WIRE_64_BITS = 1,
    WIRE_LENGTH = 2,
    WIRE_32_BITS = 5,
};

#define TIMES_4(text) text text text text

static const char *const words[] = {
    "default",
    "base",
    "a",
    "b",
    "n1",
    "n2",
    "container",
    "microvm",
    "gvisor",
    "node",
    "gateway",
    "proxy",
    "host:a",
    "base:default",
    "default/a",
    "a:b",
    "..",
    "../a",
    "/",
    "/a",
    "a/b",
    "%s%n",
    "\xff\r\n",
    "web.test",
    "*.web.test",
    "https://web.test/a",
    "192.0.2.1",
    "192.0.2.1:8475",
    "192.0.2.0/24",
    "0.0.0.0/0",
    "::1",
    "${e2b.secrets.a}",
    TIMES_4("0123456789abcdef"),
    TIMES_4(TIMES_4(TIMES_4(TIMES_4("long-")))),
    "$SandboxSpec.id",
    "$Checkpoint.id",
    "$Volume.id",
    "$Volume.token",
    "$Webhook.id",
    "$ApiKey.id",
    "$Secret.id",
    "$TemplateRecord.id",
    "$TemplateBuild.id",
    "$TemplateUploadTicket.token",
    "$BundleFile.digest",
    "$BundleChunk.digest",
    "$ChunkObject.object",
    "$HistoryMark.run",
    "$RouteCursor.run",
    "$PageMark.id",
    "$NetworkText.sealed",
    "$BundleFile.path",
    "$BundleFile.size",
    "$RouteCursor.revision",
    "$KeyDigest.digest",
    "$MemberSync.public_key",
    "$PageMark.time",
};

static const uint64_t numbers[] = {
    128,       256,        443,        1024,       4096,
    60000,     65535,      65536,      3600000,    INT32_MAX,
    1U << 31,  UINT32_MAX, 1ULL << 32, 1ULL << 53, INT64_MAX / 1000,
    INT64_MAX, 1ULL << 63, UINT64_MAX,
};

/* Of struct input, each followed by its bytes. */
static struct table remembered;

static void add_varint(struct evbuffer *wire, uint64_t value)
{
    do {
        evbuffer_add(wire, &(uint8_t){(value & 0x7f) | (value > 0x7f ? 0x80 : 0)}, 1);
    } while (value >>= 7);
}

static void add_bytes(struct evbuffer *wire, uint32_t id, struct input bytes)
{
    add_varint(wire, id << 3 | WIRE_LENGTH);
    add_varint(wire, bytes.size);
    if (bytes.size > 0)
        evbuffer_add(wire, bytes.data, bytes.size);
}

static struct input read_text(struct input *input)
{
    uint8_t first = input_byte(input);
    if (first < FROM_TABLE)
        return input_cut(input, first);
    const char *word = words[(first - FROM_TABLE) % ARRAY_SIZE(words)];
    const struct input *known = table_get(&remembered, word);
    return known ? *known : (struct input){(const uint8_t *)word, strlen(word)};
}

static uint64_t read_number(struct input *input)
{
    uint64_t value = input_byte(input);
    if (value < NAMED_NUMBER)
        return value < FROM_TABLE ? value : numbers[(value - FROM_TABLE) % ARRAY_SIZE(numbers)];
    struct input bytes = value == NAMED_NUMBER ? read_text(input) : input_cut(input, sizeof(value));
    input_take(&bytes, &value, sizeof(value));
    return value;
}

static void add_number(struct evbuffer *wire, const ProtobufCFieldDescriptor *field, uint64_t value)
{
    ProtobufCType type = field->type;
    bool wide = type == PROTOBUF_C_TYPE_DOUBLE || type == PROTOBUF_C_TYPE_FIXED64;
    bool narrow = type == PROTOBUF_C_TYPE_FLOAT || type == PROTOBUF_C_TYPE_FIXED32;
    add_varint(wire, field->id << 3 | (wide ? WIRE_64_BITS : narrow ? WIRE_32_BITS : WIRE_VARINT));
    if (wide || narrow)
        evbuffer_add(wire, &value, wide ? 8 : 4);
    else
        add_varint(wire, value);
}

static bool is_text(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES;
}

static struct evbuffer *read_fields(const ProtobufCMessageDescriptor *type, struct input *input,
                                    int depth)
{
    struct evbuffer *wire = evbuffer_new();
    for (size_t place; depth < DEPTH_MAX && (place = input_byte(input) % (type->n_fields + 1));) {
        const ProtobufCFieldDescriptor *field = &type->fields[place - 1];
        if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            struct evbuffer *inner = read_fields(field->descriptor, input, depth + 1);
            add_bytes(wire, field->id, input_of(inner));
            evbuffer_free(inner);
        } else if (is_text(field)) {
            add_bytes(wire, field->id, read_text(input));
        } else {
            add_number(wire, field, read_number(input));
        }
    }
    return wire;
}

void *script_read(const ProtobufCMessageDescriptor *type, struct input *input)
{
    struct evbuffer *wire = read_fields(type, input, 0);
    struct input packed = input_of(wire);
    void *message = message_unpack(type, packed.data, packed.size);
    require(message);
    evbuffer_free(wire);
    return message;
}

static void remember(const ProtobufCMessageDescriptor *type, const ProtobufCFieldDescriptor *field,
                     const void *data, size_t size)
{
    if (size == 0)
        return;
    auto_free char *name = xasprintf("$%s.%s", type->short_name, field->name);
    struct input *copy = xmalloc(sizeof(*copy) + size);
    *copy = (struct input){memcpy(copy + 1, data, size), size};
    free(table_put(&remembered, name, copy));
}

void script_remember(const void *message)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    for (size_t i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        const void *value = (const char *)message + field->offset;
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            continue;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            if (*(const size_t *)((const char *)message + field->quantifier_offset) == 0)
                continue;
            value = *(void *const *)value; /* its first item */
        }
        const ProtobufCBinaryData *bytes = value;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE && *(void *const *)value)
            script_remember(*(void *const *)value);
        else if (field->type == PROTOBUF_C_TYPE_STRING)
            remember(type, field, *(char *const *)value, strlen(*(char *const *)value));
        else if (field->type == PROTOBUF_C_TYPE_BYTES)
            remember(type, field, bytes->data, bytes->len);
        else if (field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_INT64)
            remember(type, field, value, sizeof(uint64_t));
    }
}

static void write_byte(struct evbuffer *out, size_t value)
{
    evbuffer_add(out, &(uint8_t){(uint8_t)value}, 1);
}

static void write_text(const char *text, struct evbuffer *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (text_equal(words[i], text)) {
            write_byte(out, FROM_TABLE + i);
            return;
        }
    }
    require(*text != '$' && strlen(text) < FROM_TABLE);
    write_byte(out, strlen(text));
    evbuffer_add(out, text, strlen(text));
}

static void write_number(const char *text, struct evbuffer *out)
{
    if (*text == '$') {
        write_byte(out, NAMED_NUMBER);
        write_text(text, out);
        return;
    }
    uint64_t value = strtoull(text, NULL, 0);
    size_t place = 0;
    while (place < ARRAY_SIZE(numbers) && numbers[place] != value)
        place++;
    if (value < FROM_TABLE || place < ARRAY_SIZE(numbers)) {
        write_byte(out, value < FROM_TABLE ? value : FROM_TABLE + place);
        return;
    }
    write_byte(out, WHOLE_NUMBER);
    evbuffer_add(out, &value, sizeof(value));
}

/* Returns the text after the message. A value in single quotes may hold spaces and braces. */
static const char *write_fields(const ProtobufCMessageDescriptor *type, const char *text,
                                struct evbuffer *out)
{
    while (*(text += strspn(text, " ")) && *text != '}') {
        auto_free char *name = xstrndup(text, strcspn(text, "={"));
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(type, name);
        if (!field)
            fuzz_fail(__FILE__, __LINE__, text);
        write_byte(out, (size_t)(field - type->fields) + 1);
        text += strlen(name) + 1;
        if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            text = write_fields(field->descriptor, text, out);
            continue;
        }
        size_t quoted = *text == '\'';
        auto_free char *value =
            xstrndup(text + quoted, strcspn(text + quoted, quoted ? "'" : " }"));
        text += strlen(value) + 2 * quoted;
        if (is_text(field))
            write_text(value, out);
        else
            write_number(value, out);
    }
    write_byte(out, 0);
    return text + (*text == '}');
}

void script_write(const ProtobufCMessageDescriptor *type, const char *text, struct evbuffer *out)
{
    require(!*write_fields(type, text, out));
}

void *script_message(const ProtobufCMessageDescriptor *type, const char *text)
{
    struct evbuffer *form = evbuffer_new();
    script_write(type, text, form);
    struct input input = input_of(form);
    void *message = script_read(type, &input);
    evbuffer_free(form);
    return message;
}
