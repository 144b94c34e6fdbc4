/* What the switch reads of a guest's traffic, and decides by. */
#include <ctype.h>
#include <netinet/in.h>

#include "common/net/boundary.h"
#include "common/net/guest.h"
#include "tests/fuzz.d/target.h"
#include "vswitch/dns/message.h"
#include "vswitch/egress/greeting.h"
#include "vswitch/usermode/packet.h"

/* Rules are matched against this one spelling. */
static void require_canonical(const char *name)
{
    char again[DOMAIN_SIZE];
    require(domain_parse(name, strlen(name), again) && text_equal(name, again));
}

/* The question that is forwarded is the one that was checked, and has its length. */
static bool run_dns(struct input input)
{
    uint32_t addresses[2];
    require(dns_read_addresses(input.data, input.size, addresses, 2) <= 2);
    struct dns_question first, second;
    if (!dns_read_question(input.data, input.size, &first))
        return false;
    require_canonical(first.name);
    uint8_t query[DNS_QUERY_MAX];
    size_t size = dns_write_query(query, &first);
    require(dns_is_query(query, size) && dns_read_question(query, size, &second));
    require(text_equal(first.name, second.name) && first.type == second.type);
    require(first.end == size && first.datagram_max <= DNS_DATAGRAM_MAX);
    for (size_t i = DNS_HEADER_SIZE; i < size; i++)
        require(tolower(query[i]) == tolower(input.data[i]));
    dns_make_empty_reply(query, size, DNS_NO_SUCH_NAME, true);
    require(!dns_is_query(query, size) && dns_is_truncated(query));
    require(dns_code_of(query) == DNS_NO_SUCH_NAME);
    return true;
}

static void seed_dns(void)
{
    seed_good("\0\7\1\0\0\1\0\0\0\0\0\1\3Web\4test\0\0\1\0\1\0\0\x29\x10\0\0\0\0\0\0\0");
    seed_good("\0\7\x81\x80\0\1\0\2\0\0\0\0\3web\4test\0\0\1\0\1"
              "\xc0\x0c\0\5\0\1\0\0\0\0\0\4\1z\xc0\x0c"
              "\1z\xc0\x0c\0\1\0\1\0\0\0\0\0\4\xcb\0\x71\x0a");
}

/* A name that the first bytes gave does not change when more arrive. */
static bool run_greeting(struct input input)
{
    size_t early_size = input_byte(&input);
    input.size = MIN(input.size, (size_t)GREETING_MAX);
    early_size = MIN(early_size, input.size);
    auto_free uint8_t *front = xmemdup(input.data, early_size);
    char name[DOMAIN_SIZE], early_name[DOMAIN_SIZE];
    enum greeting whole = greeting_parse(input.data, input.size, name);
    enum greeting early = greeting_parse(front, early_size, early_name);
    if (early == GREETING_TLS || early == GREETING_HTTP)
        require(whole == early && text_equal(name, early_name));
    if (whole != GREETING_TLS && whole != GREETING_HTTP)
        return false;
    require_canonical(name);
    return true;
}

/* The version, 32 random bytes, no session, one cipher and no compression; then two extensions. */
#define HELLO                                                                                      \
    "\3\3"                                                                                         \
    "0123456789abcdef0123456789abcdef\0\0\2\x13\1\1\0"                                             \
    "\0\x15\0\x17\0\0\0\0\0\x0d\0\x0b\0\0\x08Web.test"

static void seed_greeting(void)
{
    seed_good("\x20\x16\3\1\0\x44\1\0\0\x40" HELLO);
    seed_good("\x08\x16\3\1\0\4\1\0\0\x40\x16\3\1\0\x40" HELLO);
    seed_good("\x28GET / HTTP/1.1\r\nA: b\r\nhOST: web.test:80 \r\n\r\n");
}

/* A packet that may open a flow is from the guest's address, and goes to none that is reserved. */
static bool run_packet(struct input input)
{
    const size_t header_size = sizeof(struct virtio_net_hdr_v1), source_at = header_size + 26;
    auto_free uint8_t *copy = xmemdup(input.data, input.size);
    struct flow_key key;
    enum packet_kind kind = packet_prepare(copy, input.size, header_size, &key);
    if (kind != PACKET_OPENS_TCP && kind != PACKET_UDP)
        return false;
    uint32_t addresses[2];
    memcpy(addresses, copy + source_at, sizeof(addresses));
    require(ntohl(addresses[0]) == GUEST_ADDRESS && addresses[1] == key.remote);
    require(ntohl(key.remote) == GUEST_GATEWAY
                ? ntohs(key.remote_port) == DNS_PORT
                : !boundary_reserved((struct range){ntohl(key.remote), 32}));
    return true;
}

#define FRAME "abcdefABCDEF\x08\0\x45\0\0\x28\0\0\0\0\x40"

static void seed_packet(void)
{
    seed_good("\0\0\0\0\0\0\0\0\0\0\0\0" FRAME
              "\x11\0\0\xc0\0\0\2\xc0\0\0\1\x80\0\0\x35\0\x08\0\0");
    seed_good("\1\0\0\0\0\0\x22\0\x10\0\0\0" FRAME "\6\0\0\xc0\0\0\2\xcb\0\x71\x0a\x80\0\0\x50"
              "\0\0\0\0\0\0\0\0\x50\2\0\0\0\0\0\0x");
}

const struct fuzz_target network_targets[] = {
    {"dns", "vswitch/dns/message.c", run_dns, seed_dns},
    {"greeting", "vswitch/egress/greeting.c", run_greeting, seed_greeting},
    {"packet", "vswitch/usermode/packet.c", run_packet, seed_packet},
    {0},
};
