#include "vswitch/egress/greeting.h"

#include <ctype.h>
#include <string.h>

#include "vswitch/wire/reader.h"

enum {
    RECORD_HANDSHAKE = 22,
    CLIENT_HELLO = 1,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
};

/* RFC 6066, section 3. */
static bool read_server_name(struct reader extension, char name[DOMAIN_SIZE])
{
    struct reader list = reader_block(&extension, 2);
    bool host = reader_number(&list, 1) == NAME_TYPE_HOST;
    struct reader text = reader_block(&list, 2);
    return host && !list.failed && list.size == 0 && extension.size == 0 &&
           domain_parse((const char *)text.data, text.size, name);
}

/* RFC 8446, section 4.1.2. */
static enum greeting parse_hello(struct reader hello, char name[DOMAIN_SIZE])
{
    reader_take(&hello, 2 + 32); /* the version and the random bytes */
    reader_block(&hello, 1);     /* the session */
    reader_block(&hello, 2);     /* the ciphers */
    reader_block(&hello, 1);     /* the compression methods */
    struct reader extensions = reader_block(&hello, 2);
    bool named = false;
    while (extensions.size > 0) {
        uint32_t type = reader_number(&extensions, 2);
        struct reader extension = reader_block(&extensions, 2);
        if (type != EXTENSION_SERVER_NAME)
            continue;
        if (named || !read_server_name(extension, name))
            return GREETING_NAMELESS;
        named = true;
    }
    return named && !extensions.failed ? GREETING_TLS : GREETING_NAMELESS;
}

/* A handshake message may be spread over any number of records. */
static enum greeting parse_tls(struct reader records, char name[DOMAIN_SIZE])
{
    uint8_t joined[GREETING_MAX];
    for (size_t size = 0; records.size > 0;) {
        if (reader_number(&records, 1) != RECORD_HANDSHAKE)
            return GREETING_NAMELESS;
        reader_take(&records, 2);
        struct reader record = reader_block(&records, 2);
        if (records.failed)
            break;
        if (record.size == 0)
            return GREETING_NAMELESS;
        memcpy(joined + size, record.data, record.size);
        size += record.size;
        struct reader message = {.data = joined, .size = size};
        if (reader_number(&message, 1) != CLIENT_HELLO)
            return GREETING_NAMELESS;
        struct reader hello = reader_block(&message, 3);
        if (!message.failed)
            return parse_hello(hello, name);
    }
    return GREETING_INCOMPLETE;
}

bool greeting_parse_host(const char *value, size_t length, char name[DOMAIN_SIZE])
{
    while (length > 0 && isblank((unsigned char)*value)) {
        value++;
        length--;
    }
    while (length > 0 && isblank((unsigned char)value[length - 1]))
        length--;
    const char *colon = memchr(value, ':', length);
    size_t name_length = colon ? (size_t)(colon - value) : length;
    for (size_t i = name_length + 1; i < length; i++) {
        if (!isdigit((unsigned char)value[i]))
            return false;
    }
    return domain_parse(value, name_length, name);
}

/* Only a first look: the HTTP server then parses each request in earnest. */
static enum greeting parse_http(const char *text, size_t size, char name[DOMAIN_SIZE])
{
    static const char version[] = " HTTP/1.", host[] = "host:";
    const size_t host_length = sizeof(host) - 1;
    size_t method = 0;
    while (method < size && isupper((unsigned char)text[method]))
        method++;
    if (method < size && (method == 0 || text[method] != ' '))
        return GREETING_NAMELESS;
    const char *line = text;
    for (const char *end; (end = memmem(line, size - (size_t)(line - text), "\r\n", 2));
         line = end + 2) {
        size_t length = (size_t)(end - line);
        if (length == 0 || (line == text && !memmem(line, length, version, sizeof(version) - 1)))
            return GREETING_NAMELESS;
        if (length >= host_length && strncasecmp(line, host, host_length) == 0)
            return greeting_parse_host(line + host_length, length - host_length, name)
                       ? GREETING_HTTP
                       : GREETING_NAMELESS;
    }
    return GREETING_INCOMPLETE;
}

enum greeting greeting_parse(const uint8_t *data, size_t size, char name[DOMAIN_SIZE])
{
    enum greeting result = size > 0 && data[0] == RECORD_HANDSHAKE
                               ? parse_tls((struct reader){.data = data, .size = size}, name)
                               : parse_http((const char *)data, size, name);
    return result == GREETING_INCOMPLETE && size >= GREETING_MAX ? GREETING_NAMELESS : result;
}
