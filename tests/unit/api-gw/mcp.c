#include <criterion/criterion.h>

#include "api-gw/mcp/protocol.h"
#include "api-gw/mcp/proxy.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

static unsigned seed = 7;

static size_t below(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

Test(mcp, a_clip_keeps_whole_characters_of_both_ends_however_it_is_fed)
{
    static const char *const characters[] = {"a", "b", "é", "€", "😀"};
    for (int round = 0; round < 40; round++) {
        size_t wanted = round < 10 ? OUTPUT_TEXT_MAX - 5 + (size_t)round : below(1 << 17);
        auto_free char *whole = xcalloc(wanted + 5, 1);
        for (char *end = whole; end < whole + wanted;)
            end = stpcpy(end, characters[below(ARRAY_SIZE(characters))]);
        size_t size = strlen(whole);
        auto_free struct clip *clip = xnew(struct clip);
        for (size_t at = 0, step; at < size; at += step) {
            step = below(size - at) + 1;
            clip_add(clip, whole + at, step);
        }

        auto_free char *text = clip_text(clip);
        if (size <= OUTPUT_TEXT_MAX) {
            cr_assert_str_eq(text, whole);
            continue;
        }
        size_t head = strcspn(text, "\n"), cut = strtoul(text + head + 2, NULL, 10);
        const char *tail = strrchr(text, '\n') + 1;
        cr_assert_eq(strncmp(text, whole, head), 0);
        cr_assert(text_ends_with(whole, tail));
        cr_assert_eq(head + cut + strlen(tail), size);
        cr_assert_geq(size - cut, OUTPUT_TEXT_MAX - 7);
    }
}

/* Puts a value of another type in a random place, or removes what is there. */
static void damage(json_t *object)
{
    static const char *const values[] = {"null", "1", "1.5", "\"\"", "\"x\"", "[]", "{}", "true"};
    void *at = json_object_iter(object);
    for (size_t skip = at ? below(json_object_size(object)) : 0; skip > 0; skip--)
        at = json_object_iter_next(object, at);
    if (at && json_is_object(json_object_iter_value(at)) && below(4))
        damage(json_object_iter_value(at));
    else if (at && !below(4))
        json_object_del(object, json_object_iter_key(at));
    else if (at)
        json_object_iter_set_new(
            object, at, json_loads(values[below(ARRAY_SIZE(values))], JSON_DECODE_ANY, NULL));
}

Test(mcp, every_request_gets_one_answer_or_runs_a_tool_with_its_arguments)
{
    static const char valid[] =
        "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"tools/call\", \"params\": {"
        "\"name\": \"read_file\", \"arguments\": {\"sandbox_id\": \"a\", \"path\": \"b\"},"
        "\"_meta\": {\"progressToken\": 1, \"io.modelcontextprotocol/clientCapabilities\": {},"
        "\"io.modelcontextprotocol/protocolVersion\": \"2026-07-28\"}}}";
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "MCP-Protocol-Version", "2026-07-28");
    http_headers_add(&headers, "Mcp-Method", "tools/call");
    http_headers_add(&headers, "Mcp-Name", "read_file");
    int ran = 0;
    for (int round = 0; round < 3000; round++) {
        auto_json json_t *message = json_loads(valid, 0, NULL);
        for (size_t count = below(3); count > 0; count--)
            damage(message);
        struct decision decision =
            protocol_decide(message, below(2) ? &headers : &(struct http_headers){0});
        auto_json json_t *reply = decision.reply;
        cr_assert_eq((reply != NULL) + (decision.tool != NULL) + (decision.status == 202), 1);
        cr_assert(decision.status != 202 || !json_object_get(message, "id"));
        cr_assert(!reply || *json_get_text(json_object_get(reply, "error"), "message"));
        cr_assert(!decision.tool || (decision.id && *json_get_text(decision.arguments, "path")));
        ran += decision.tool != NULL;
    }
    cr_assert_gt(ran, 100);
}

Test(mcp, the_proxys_url_is_a_scheme_a_host_and_a_port)
{
    struct proxy_address address;
    cr_assert(proxy_parse_url("https://proxy.example.com/", &address, NULL));
    cr_assert(address.secure && address.port == 443);
    cr_assert(proxy_parse_url("http://[::1]:8471", &address, NULL));
    cr_assert(!address.secure && address.port == 8471 && text_equal(address.host, "::1"));
    static const char *const bad[] = {"a:1",          "ftp://a",    "http://",       "http://a/b",
                                      "http://u@a:1", "http://a?b", "http://a:65536"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        cr_assert_not(proxy_parse_url(bad[i], &address, NULL), "%s", bad[i]);
}
