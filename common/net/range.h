/* IPv4 addresses, in host byte order, and ranges of them. */
#pragma once

#include <netinet/in.h>

#include "common/base/error.h"

enum {
    RANGE_TEXT_SIZE = 20
};

struct range {
    uint32_t first;
    unsigned length; /* of the prefix, 0 to 32 */
};

bool address_parse(const char *text, uint32_t *address);
/* Returns `text`. */
char *address_format(uint32_t address, char text[RANGE_TEXT_SIZE]);
struct sockaddr_in address_socket(uint32_t address, uint16_t port);
/* Splits "HOST:PORT". False if a part is missing or out of bounds. */
bool address_split(const char *text, char *host, size_t host_size, uint16_t *port);

/* "10.1.0.0/16", or a bare address. Bits beyond the prefix are dropped. */
bool range_parse(const char *text, struct range *range);
char *range_format(struct range range, char text[RANGE_TEXT_SIZE]);
/* Whether the text is an IPv6 address or range. */
bool range_is_ipv6(const char *text);

uint32_t range_last(struct range range);
bool range_contains(struct range range, uint32_t address);
/* The narrowest that contains the address, or NULL. */
const struct range *ranges_find(const struct range *ranges, size_t count, uint32_t address);
/* Whether together they contain every address. */
bool ranges_cover_all(const struct range *ranges, size_t count);
