#include <criterion/criterion.h>

#include "common/base/text.h"
#include "common/net/hop.h"
#include "vswitch/egress/route.h"
#include "vswitch/policy/policy.h"

static uint32_t address_of(const char *text)
{
    uint32_t address;
    cr_assert(address_parse(text, &address));
    return address;
}

static void add(struct boundary *boundary, const char *text, enum boundary_kind kind)
{
    struct range range;
    cr_assert(range_parse(text, &range));
    boundary_add(boundary, range, kind);
}

Test(boundary, the_narrowest_range_decides_and_reserved_ones_never_open)
{
    static struct boundary boundary;
    boundary_reset(&boundary);
    add(&boundary, "10.1.0.5", BOUNDARY_NODE);
    add(&boundary, "10.1.0.6", BOUNDARY_NODE);
    const char *allowed[] = {"0.0.0.0/0", "10.1.0.0/16", "10.1.0.6", "127.0.0.1", "250.0.0.0/16"};
    for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
        add(&boundary, allowed[i], BOUNDARY_ALLOWED);
    add(&boundary, "10.1.2.0/24", BOUNDARY_DENIED);

    const char *open[] = {"203.0.113.1", "10.1.0.4", "10.1.0.6", "172.32.0.0", "223.255.255.255"};
    for (size_t i = 0; i < ARRAY_SIZE(open); i++)
        cr_expect(boundary_judge(&boundary, address_of(open[i])).allowed, "%s", open[i]);
    const char *closed[] = {"10.2.0.1",  "10.1.0.5",       "10.1.2.3",
                            "127.0.0.1", "0.0.0.0",        "250.0.0.16",
                            "224.0.0.1", "172.31.255.255", "255.255.255.255"};
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++)
        cr_expect_not(boundary_judge(&boundary, address_of(closed[i])).allowed, "%s", closed[i]);
}

Test(policy, denying_everything_in_pieces_closes_dns_too)
{
    char *deny[] = {"128.0.0.0/2", "0.0.0.0/1", "192.0.0.0/2"}, *allow[] = {"*.Web.test."};
    Cube__NetworkPolicy source = CUBE__NETWORK_POLICY__INIT;
    source.allow = allow;
    source.n_allow = 1;
    source.deny = deny;
    for (source.n_deny = 2; source.n_deny <= 3; source.n_deny++) {
        auto_policy struct policy *policy = policy_new(&source, NULL);
        cr_assert(policy_judge_lookup(policy, "a.b.web.test").allowed);
        cr_assert_eq(policy_judge_lookup(policy, "web.test").allowed, source.n_deny == 2);
        cr_assert_eq(policy_judge_lookup(policy, "xweb.test").allowed, source.n_deny == 2);
    }
}

Test(range, cover_agrees_with_trying_every_block)
{
    unsigned seed = 1, covered = 0;
    for (int round = 0; round < 5000; round++) {
        struct range ranges[8];
        for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
            char text[RANGE_TEXT_SIZE];
            text_format(text, sizeof(text), "%d.1.2.3/%d", rand_r(&seed) % 256,
                        1 + rand_r(&seed) % 4);
            cr_assert(range_parse(text, &ranges[i]));
        }
        bool all = true;
        for (uint32_t block = 0; block < 16; block++)
            all = all && ranges_find(ranges, ARRAY_SIZE(ranges), block << 28);
        cr_assert_eq(ranges_cover_all(ranges, ARRAY_SIZE(ranges)), all);
        covered += all;
    }
    cr_assert(covered > 100 && covered < 4900);
}

Test(range, nothing_ambiguous_is_an_address_or_a_domain)
{
    const char *texts[] = {"",           "1.2.3",      "010.0.0.1", "1.2.3.4/",
                           "1.2.3.4/+8", "1.2.3.4/33", " 1.2.3.4",  "2130706433",
                           "*",          "*.",         "a..b",      ".a",
                           "a.b:80",     "*a.b",       "*.*.b",     "b\xc3\xa9.test"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct range range;
        char pattern[DOMAIN_SIZE];
        cr_expect_not(range_parse(texts[i], &range) || domain_parse_pattern(texts[i], pattern),
                      "'%s'", texts[i]);
    }
}

Test(hop, a_url_gives_its_parts_and_an_error_does_not_repeat_it)
{
    struct hop hop;
    struct error err;
    cr_assert(hop_parse_url("socks5://ann:a%3Ab@c@proxy.test:1080/", &hop, &err));
    cr_assert(hop.socks && hop.port == 1080);
    cr_assert_str_eq(hop.host, "proxy.test");
    cr_assert_str_eq(hop.password, "a:b@c");
    cr_assert_not(hop_parse_url("https://ann:sesame@proxy.test:1", &hop, &err));
    cr_assert_not(hop_parse_url("http://ann:sesame@proxy.test", &hop, &err));
    cr_assert_null(strstr(err.message, "sesame"));
}

Test(route, a_sandbox_that_is_far_over_its_rate_gets_no_connection)
{
    struct port port = {.dials.busy_until_ns = INT64_MAX / 2};
    struct error err;
    cr_assert_null(route_connect(&port, &(struct route){0}, &err));
    cr_assert_eq(err.code, ERROR_QUOTA);
}
