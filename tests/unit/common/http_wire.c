#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/url.h"
#include "common/http/wire/body.h"

static bool parses(const char *text, struct head *head, struct error *err)
{
    return head_parse(head, HEAD_REQUEST, text, strlen(text), err);
}

Test(http_wire, a_head_gives_its_fields_in_order_and_trimmed)
{
    auto_head struct head head = {0};
    struct error err;
    cr_assert(parses("PUT /a?b HTTP/1.1\r\nA:  1 \r\nEmpty:\r\na: 2\r\nContent-Length: 7\r\n\r\n",
                     &head, &err),
              "%s", err.message);
    cr_assert_str_eq(head.method, "PUT");
    cr_assert_str_eq(head.target, "/a?b");
    cr_assert_eq(head.headers.count, 4);
    cr_assert_str_eq(http_headers_get(&head.headers, "a"), "1");
    cr_assert_str_eq(http_headers_get(&head.headers, "EMPTY"), "");
    cr_assert(head.length == 7 && head.keep_alive && !head.chunked);
}

Test(http_wire, ambiguous_framing_is_refused)
{
    static const char *const fields[] = {
        "Content-Length: 1\r\nContent-Length: 1",
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Content-Length: +1",
        "Content-Length: 1 1",
        "Content-Length:",
        "Content-Length: 99999999999999999999",
        "Content-Length : 1",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding:\r\n chunked",
        "A: b\nContent-Length: 1",
        "A: b\rContent-Length: 1",
        "A: \x01",
        "Host: a\r\nHost: b",
    };
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        auto_free char *text = xasprintf("POST / HTTP/1.1\r\n%s\r\n\r\n", fields[i]);
        auto_head struct head head = {0};
        struct error err;
        cr_assert_not(parses(text, &head, &err), "took %s", fields[i]);
        cr_assert_eq(err.code, ERROR_INVALID);
    }
}

Test(http_wire, a_damaged_head_is_refused_or_holds_no_line_break)
{
    unsigned seed = 1, taken = 0;
    for (int round = 0; round < 20000; round++) {
        char text[] = "POST /p?q HTTP/1.1\r\nHost: h\r\nContent-Length: 12\r\nX: y z\r\n\r\n";
        for (int i = rand_r(&seed) % 3; i >= 0; i--)
            text[(size_t)rand_r(&seed) % (sizeof(text) - 1)] =
                (char)(rand_r(&seed) % 2 ? rand_r(&seed) : "\r\n :"[rand_r(&seed) % 4]);
        auto_head struct head head = {0};
        if (!head_parse(&head, HEAD_REQUEST, text, sizeof(text) - 1, NULL))
            continue;
        taken++;
        cr_assert_null(strpbrk(head.target, " \r\n"));
        for (size_t i = 0; i < head.headers.count; i++)
            cr_assert(!strpbrk(head.headers.fields[i].name, " :\r\n") &&
                      !strpbrk(head.headers.fields[i].value, "\r\n"));
    }
    cr_assert_gt(taken, 100);
}

Test(http_wire, chunks_decode_the_same_however_they_are_split)
{
    unsigned seed = 2;
    for (int round = 0; round < 500; round++) {
        char plain[2048], coded[8192], decoded[2048];
        size_t plain_size = 0, coded_size = 0, decoded_size = 0;
        for (int chunks = rand_r(&seed) % 6; chunks > 0; chunks--) {
            size_t size = 1 + (size_t)rand_r(&seed) % 300;
            coded_size +=
                (size_t)sprintf(coded + coded_size, "%zX%s\r\n", size, size % 2 ? ";a=b" : "");
            while (size--)
                coded[coded_size++] = plain[plain_size++] = (char)rand_r(&seed);
            coded_size += (size_t)sprintf(coded + coded_size, "\r\n");
        }
        coded_size +=
            (size_t)sprintf(coded + coded_size, "0\r\n%s\r\nNEXT", round % 2 ? "T: v\r\n" : "");

        struct chunked chunked = {0};
        size_t at = 0;
        while (!chunked_done(&chunked)) {
            cr_assert_lt(at, coded_size);
            size_t step = 1 + (size_t)rand_r(&seed) % 40, used;
            ssize_t count =
                chunked_decode(&chunked, coded + at, MIN(step, coded_size - at), &used, NULL);
            cr_assert_geq(count, 0);
            memcpy(decoded + decoded_size, coded + at, (size_t)count);
            decoded_size += (size_t)count;
            at += used;
        }
        cr_assert(decoded_size == plain_size && memcmp(decoded, plain, plain_size) == 0);
        cr_assert_str_eq(coded + at, "NEXT");
    }
}

Test(http_wire, malformed_chunks_are_refused)
{
    auto_free char *endless = xasprintf("1;%*s", CHUNKED_FRAMING_MAX, "");
    const char *const bodies[] = {
        "\r\n",       "1\nx",    "1\r\nxy", "-1\r\n", "1 \r\n",
        "1;a\nx\r\n", "0\r\n\n", "0x1\r\n", "1\rx",   "10000000000000000\r\n",
        endless};
    for (size_t i = 0; i < ARRAY_SIZE(bodies); i++) {
        auto_free char *body = xstrdup(bodies[i]);
        size_t used;
        cr_assert_eq(chunked_decode(&(struct chunked){0}, body, strlen(body), &used, NULL), -1,
                     "took body %zu", i);
    }
}

Test(http_wire, a_proxy_passes_on_only_end_to_end_fields)
{
    auto_headers struct http_headers from = {0}, to = {0};
    http_headers_add(&from, "connection", "close, X-Hop");
    http_headers_add(&from, "x-hop", "1");
    http_headers_add(&from, "Transfer-Encoding", "chunked");
    http_headers_add(&from, "Kept", "a\r\nForged: b");
    http_headers_pass_on(&to, &from);
    cr_assert_eq(to.count, 1);
    cr_assert_str_eq(http_headers_get(&to, "kept"), "a  Forged: b");
}

Test(http_wire, any_text_survives_a_query)
{
    unsigned seed = 3;
    for (int round = 0; round < 500; round++) {
        char text[24] = "";
        for (int i = rand_r(&seed) % 24 - 1; i >= 0; i--)
            text[i] = (char)(1 + rand_r(&seed) % 255);
        auto_free char *encoded = url_encode(text);
        auto_free char *query = xasprintf("bad=%%z&&flag&v=%s&v=second", encoded);
        auto_free char *value = url_query_get(query, "v");
        cr_assert_str_eq(value, text);
    }
    cr_assert_null(url_query_get("a=%00", "a"));
    cr_assert_null(url_query_get("a=%4", "a"));
}
