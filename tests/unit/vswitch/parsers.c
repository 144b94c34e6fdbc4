#include <criterion/criterion.h>
#include <openssl/ssl.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/net/placeholder.h"
#include "vswitch/dns/message.h"
#include "vswitch/egress/greeting.h"

enum {
    RECORD_HEADER = 5
};

/* What OpenSSL really sends. */
static size_t make_hello(const char *name, uint8_t *out, size_t room)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    BIO *sent = BIO_new(BIO_s_mem());
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), sent);
    if (name)
        SSL_set_tlsext_host_name(ssl, name);
    SSL_connect(ssl);
    int size = BIO_read(sent, out, (int)room);
    SSL_free(ssl);
    SSL_CTX_free(context);
    cr_assert_gt(size, RECORD_HEADER);
    return (size_t)size;
}

/* A damaged copy of exactly *size bytes, so that the sanitizer sees any read past them. */
static uint8_t *damage(const uint8_t *data, size_t *size, unsigned *seed)
{
    if (rand_r(seed) % 4 == 0)
        *size = 1 + (size_t)rand_r(seed) % *size;
    uint8_t *copy = xmemdup(data, *size);
    for (int i = rand_r(seed) % 4; i >= 0; i--)
        copy[(size_t)rand_r(seed) % *size] = (uint8_t)rand_r(seed);
    return copy;
}

static bool is_canonical(const char *name)
{
    char again[DOMAIN_SIZE];
    return domain_parse(name, strlen(name), again) && text_equal(name, again);
}

Test(greeting, a_hello_gives_its_name_however_it_is_cut_into_records)
{
    static uint8_t hello[4096], cut[GREETING_MAX];
    char name[DOMAIN_SIZE];
    size_t size = make_hello("Web.Test", hello, sizeof(hello));
    for (size_t piece = 1; piece < size; piece += 37) {
        size_t length = 0;
        for (size_t at = RECORD_HEADER; at < size; at += piece) {
            size_t part = MIN(piece, size - at);
            const uint8_t header[] = {22, 3, 1, (uint8_t)(part >> 8), (uint8_t)part};
            memcpy(mempcpy(cut + length, header, sizeof(header)), hello + at, part);
            length += sizeof(header) + part;
        }
        for (size_t early = 0; early < length; early += 7)
            cr_assert_eq(greeting_parse(cut, early, name), GREETING_INCOMPLETE);
        cr_assert_eq(greeting_parse(cut, length, name), GREETING_TLS);
        cr_assert_str_eq(name, "web.test");
    }
    size = make_hello(NULL, hello, sizeof(hello));
    cr_assert_eq(greeting_parse(hello, size, name), GREETING_NAMELESS);
}

Test(greeting, http_needs_a_host_and_other_protocols_are_told_at_once)
{
    static const struct {
        const char *text;
        enum greeting result;
    } cases[] = {
        {"GET / HTTP/1.1\r\nA: b\r\nhOST:  web.test:80 \r\n", GREETING_HTTP},
        {"GET / HTTP/1.1\r\nHost: web.te", GREETING_INCOMPLETE},
        {"GET / HTTP/1.0\r\n\r\nHost: web.test\r\n", GREETING_NAMELESS},
        {"GET / HTTP/1.1\r\nHost: web.test:80@other.test\r\n", GREETING_NAMELESS},
        {"GET / HTTP/1.1\r\nHost: 203.0.113.1\r\n", GREETING_NAMELESS},
        {"EHLO web.test\r\n", GREETING_NAMELESS},
        {"SSH-2.0", GREETING_NAMELESS},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char name[DOMAIN_SIZE];
        const char *text = cases[i].text;
        cr_expect_eq(greeting_parse((const uint8_t *)text, strlen(text), name), cases[i].result,
                     "%s", text);
    }
}

Test(greeting, damage_gives_a_valid_name_or_none)
{
    uint8_t hello[4096];
    size_t whole = make_hello("web.test", hello, sizeof(hello));
    unsigned seed = 1, named = 0;
    for (int round = 0; round < 20000; round++) {
        size_t size = whole;
        auto_free uint8_t *copy = damage(hello, &size, &seed);
        char name[DOMAIN_SIZE];
        if (greeting_parse(copy, size, name) == GREETING_TLS) {
            cr_assert(is_canonical(name));
            named++;
        }
    }
    cr_assert(named > 100 && named < 19900);
}

static const uint8_t reply[] = "\0\7\x81\x80\0\1\0\2\0\0\0\0"
                               "\3Web\4test\0\0\1\0\1"
                               "\xc0\x0c\0\5\0\1\0\0\0\0\0\4\1z\xc0\x0c"
                               "\1z\xc0\x0c\0\1\0\1\0\0\0\0\0\4\xcb\0\x71\x0a";

Test(dns, addresses_are_found_behind_an_alias)
{
    uint32_t addresses[4];
    cr_assert_eq(dns_read_addresses(reply, sizeof(reply) - 1, addresses, 4), 1);
    cr_assert_eq(addresses[0], 0xcb00710a);
    cr_assert_eq(dns_read_addresses(reply, sizeof(reply) - 2, addresses, 4), 0);
}

Test(dns, a_dot_inside_a_label_cannot_pass_for_two_labels)
{
    static const uint8_t query[] = "\0\7\1\0\0\1\0\0\0\0\0\0\5a.web\4test\0\0\1\0\1";
    struct dns_question question;
    cr_assert_not(dns_read_question(query, sizeof(query) - 1, &question));
}

Test(dns, whatever_is_read_is_written_back_as_the_same_question)
{
    unsigned seed = 1, taken = 0;
    for (int round = 0; round < 20000; round++) {
        size_t size = sizeof(reply) - 1;
        auto_free uint8_t *copy = damage(reply, &size, &seed);
        uint32_t addresses[2];
        cr_assert_leq(dns_read_addresses(copy, size, addresses, 2), 2);
        struct dns_question first, second;
        if (!dns_read_question(copy, size, &first))
            continue;
        uint8_t query[DNS_QUERY_MAX];
        size_t length = dns_write_query(query, &first);
        cr_assert(is_canonical(first.name) && dns_read_question(query, length, &second));
        cr_assert(text_equal(first.name, second.name) && first.type == second.type);
        /* The forwarder lays the one over the other. */
        cr_assert(first.end == length && second.end == length);
        taken++;
    }
    cr_assert_gt(taken, 1000);
}

static const char *value_of(const char *name, void *value)
{
    return text_equal(name, "a") ? value : NULL;
}

Test(placeholder, only_known_references_are_filled_and_only_once)
{
    auto_free char *filled =
        placeholder_fill("${e2b.secrets.${e2b.secrets.A}} ${e2b.secrets.b} ${e2b.secrets.a",
                         value_of, "<${e2b.secrets.a}>");
    cr_assert_str_eq(filled, "${e2b.secrets.<${e2b.secrets.a}>} ${e2b.secrets.b} ${e2b.secrets.a");

    static char large[PLACEHOLDER_RESULT_MAX / 2 + 2];
    memset(large, 'x', sizeof(large) - 1);
    cr_assert_null(placeholder_fill("${e2b.secrets.a}${e2b.secrets.a}", value_of, large));
}
