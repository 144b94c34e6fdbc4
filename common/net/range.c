#include "common/net/range.h"

#include <arpa/inet.h>

#include "common/base/text.h"

bool address_parse(const char *text, uint32_t *address)
{
    struct in_addr parsed;
    if (inet_pton(AF_INET, text, &parsed) != 1)
        return false;
    *address = ntohl(parsed.s_addr);
    return true;
}

char *address_format(uint32_t address, char text[RANGE_TEXT_SIZE])
{
    struct in_addr wire = {htonl(address)};
    inet_ntop(AF_INET, &wire, text, RANGE_TEXT_SIZE);
    return text;
}

struct sockaddr_in address_socket(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

static bool parse_number(const char *text, int64_t min, int64_t max, int64_t *value)
{
    return strspn(text, "0123456789") == strlen(text) && text_to_int(text, min, max, value);
}

bool address_split(const char *text, char *host, size_t host_size, uint16_t *port)
{
    const char *colon = strrchr(text, ':');
    int64_t number;
    if (!colon || colon == text || !parse_number(colon + 1, 1, UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    return text_format(host, host_size, "%.*s", (int)(colon - text), text);
}

static bool parse_prefix(const char *text, int family, void *address, int64_t *length)
{
    char copy[INET6_ADDRSTRLEN + 4];
    if (!text_copy(copy, sizeof(copy), text))
        return false;
    *length = family == AF_INET ? 32 : 128;
    char *slash = strchr(copy, '/');
    if (slash) {
        *slash = '\0';
        if (!parse_number(slash + 1, 0, *length, length))
            return false;
    }
    return inet_pton(family, copy, address) == 1;
}

static uint32_t host_bits(unsigned length)
{
    return (uint32_t)((uint64_t)UINT32_MAX >> length);
}

bool range_parse(const char *text, struct range *range)
{
    struct in_addr address;
    int64_t length;
    if (!parse_prefix(text, AF_INET, &address, &length))
        return false;
    range->length = (unsigned)length;
    range->first = ntohl(address.s_addr) & ~host_bits(range->length);
    return true;
}

char *range_format(struct range range, char text[RANGE_TEXT_SIZE])
{
    size_t length = strlen(address_format(range.first, text));
    if (range.length < 32)
        text_format(text + length, RANGE_TEXT_SIZE - length, "/%u", range.length);
    return text;
}

bool range_is_ipv6(const char *text)
{
    struct in6_addr address;
    int64_t length;
    return parse_prefix(text, AF_INET6, &address, &length);
}

uint32_t range_last(struct range range)
{
    return range.first | host_bits(range.length);
}

bool range_contains(struct range range, uint32_t address)
{
    return address >= range.first && address <= range_last(range);
}

const struct range *ranges_find(const struct range *ranges, size_t count, uint32_t address)
{
    const struct range *found = NULL;
    for (size_t i = 0; i < count; i++) {
        if (range_contains(ranges[i], address) && (!found || ranges[i].length > found->length))
            found = &ranges[i];
    }
    return found;
}

bool ranges_cover_all(const struct range *ranges, size_t count)
{
    for (uint32_t next = 0;;) {
        const struct range *range = ranges_find(ranges, count, next);
        if (!range)
            return false;
        if (range_last(*range) == UINT32_MAX)
            return true;
        next = range_last(*range) + 1;
    }
}
