#include "vswitch/dns/message.h"

#include <string.h>

#include "common/base/macros.h"
#include "vswitch/wire/reader.h"

enum {
    FLAG_REPLY = 0x80, /* in the third byte */
    FLAG_OPCODE = 0x78,
    FLAG_TRUNCATED = 0x02,
    FLAG_RECURSE = 0x01,
    FLAG_CAN_RECURSE = 0x80, /* in the fourth */
    CODE_MASK = 0x0f,
    LABEL_POINTER = 0xc0,
    CLASS_IN = 1,
    TYPE_OPT = 41,
    CLASSIC_DATAGRAM_MAX = 512,
};

bool dns_is_query(const uint8_t *message, size_t size)
{
    return size >= DNS_HEADER_SIZE && !(message[2] & FLAG_REPLY);
}

bool dns_is_truncated(const uint8_t *message)
{
    return message[2] & FLAG_TRUNCATED;
}

enum dns_code dns_code_of(const uint8_t *message)
{
    return message[3] & CODE_MASK;
}

/* The first name of a message has nothing to point back to, so a pointer there is an error. */
static bool read_name(struct reader *reader, char name[DOMAIN_SIZE])
{
    char text[DOMAIN_SIZE];
    size_t length = 0;
    for (;;) {
        struct reader label = reader_block(reader, 1);
        if (label.size == 0)
            return !reader->failed && domain_parse(text, length, name);
        if (label.size >= sizeof(text) - length || memchr(label.data, '.', label.size))
            return false;
        memcpy(text + length, label.data, label.size);
        length += label.size;
        text[length++] = '.';
    }
}

bool dns_read_question(const uint8_t *message, size_t size, struct dns_question *question)
{
    struct reader reader = {.data = message, .size = size};
    question->id = (uint16_t)reader_number(&reader, 2);
    bool standard = !(reader_number(&reader, 2) >> 8 & FLAG_OPCODE);
    bool single = reader_number(&reader, 2) == 1;
    reader_take(&reader, 6);
    if (!standard || !single || !read_name(&reader, question->name))
        return false;
    question->type = (uint16_t)reader_number(&reader, 2);
    if (reader_number(&reader, 2) != CLASS_IN)
        return false;
    question->end = size - reader.size;

    size_t offered = 0;
    if (reader_number(&reader, 1) == 0 && reader_number(&reader, 2) == TYPE_OPT)
        offered = reader_number(&reader, 2);
    question->datagram_max =
        MIN(MAX(offered, (size_t)CLASSIC_DATAGRAM_MAX), (size_t)DNS_DATAGRAM_MAX);
    return true;
}

static uint8_t *put_number(uint8_t *at, unsigned value)
{
    *at++ = (uint8_t)(value >> 8);
    *at++ = (uint8_t)value;
    return at;
}

size_t dns_write_query(uint8_t out[DNS_QUERY_MAX], const struct dns_question *question)
{
    const unsigned header[] = {question->id, FLAG_RECURSE << 8, 1, 0, 0, 0};
    uint8_t *at = out;
    for (size_t i = 0; i < ARRAY_SIZE(header); i++)
        at = put_number(at, header[i]);
    for (const char *label = question->name; *label; label += *label == '.') {
        size_t length = strcspn(label, ".");
        *at++ = (uint8_t)length;
        at = mempcpy(at, label, length);
        label += length;
    }
    *at++ = 0;
    at = put_number(at, question->type);
    return (size_t)(put_number(at, CLASS_IN) - out);
}

size_t dns_make_empty_reply(uint8_t *query, size_t end, enum dns_code code, bool truncated)
{
    query[2] = FLAG_REPLY | (query[2] & FLAG_RECURSE) | (truncated ? FLAG_TRUNCATED : 0);
    query[3] = FLAG_CAN_RECURSE | code;
    memset(put_number(query + 4, end > DNS_HEADER_SIZE), 0, 6);
    return end;
}

static void skip_name(struct reader *reader)
{
    for (uint32_t length; (length = reader_number(reader, 1)) != 0;) {
        if (length >= LABEL_POINTER) {
            reader_take(reader, 1);
            return;
        }
        reader_take(reader, length);
    }
}

size_t dns_read_addresses(const uint8_t *message, size_t size, uint32_t *addresses, size_t room)
{
    struct dns_question question;
    if (!dns_read_question(message, size, &question))
        return 0;
    struct reader reader = {.data = message + question.end, .size = size - question.end};
    size_t count = 0;
    for (int left = message[6] << 8 | message[7]; left > 0 && count < room && !reader.failed;
         left--) {
        skip_name(&reader);
        uint32_t type = reader_number(&reader, 2);
        reader_take(&reader, 6); /* the class and the time to live */
        struct reader data = reader_block(&reader, 2);
        if (type == DNS_TYPE_A && data.size == sizeof(*addresses))
            addresses[count++] = reader_number(&data, sizeof(*addresses));
    }
    return count;
}
