/* DNS messages (RFC 1035), as far as a forwarder needs them. */
#pragma once

#include <stdint.h>

#include "common/net/domain.h"

enum {
    DNS_PORT = 53,
    DNS_HEADER_SIZE = 12,
    DNS_QUERY_MAX = 512,
    DNS_DATAGRAM_MAX = 1232, /* small enough never to be fragmented */
    DNS_MESSAGE_MAX = 65535,
    DNS_TYPE_A = 1,
    DNS_TYPE_AAAA = 28,
};

enum dns_code {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
};

struct dns_question {
    uint16_t id, type;
    char name[DOMAIN_SIZE];
    size_t end;          /* the offset of what follows the question */
    size_t datagram_max; /* the longest reply that the asker takes over UDP */
};

/* False unless the message has exactly one question, of class IN, about a host name. */
bool dns_read_question(const uint8_t *message, size_t size, struct dns_question *question);
bool dns_is_query(const uint8_t *message, size_t size);
/* These two take a message whose question has been read. */
bool dns_is_truncated(const uint8_t *message);
enum dns_code dns_code_of(const uint8_t *message);

/* A query that holds nothing but the id, name and type. Returns its size. */
size_t dns_write_query(uint8_t out[DNS_QUERY_MAX], const struct dns_question *question);
/* Turns the first `end` bytes of a query, its header and perhaps its question, into a reply with no
 * records. Returns `end`. */
size_t dns_make_empty_reply(uint8_t *query, size_t end, enum dns_code code, bool truncated);

/* The A records among the answers, in host byte order. Returns their number, at most `room`. */
size_t dns_read_addresses(const uint8_t *message, size_t size, uint32_t *addresses, size_t room);
