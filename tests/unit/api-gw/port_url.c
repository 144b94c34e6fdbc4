#include "api-gw/dashboard/port_url.h"

#include <criterion/criterion.h>

#include "common/base/cleanup.h"

Test(port_url, each_form_has_a_source)
{
    const char *cases[][2] = {
        {"https://{port}-{id}.example.com", "https://*.example.com"},
        {"http://10.0.0.1:8471/sandbox/{id}/{port}", "http://10.0.0.1:8471"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cr_assert(port_url_check(cases[i][0], NULL));
        auto_free char *source = port_url_source(cases[i][0]);
        cr_assert_str_eq(source, cases[i][1]);
    }
}

Test(port_url, nothing_else_reaches_the_policy)
{
    const char *cases[] = {"example.com",
                           "https://example.com",
                           "https://{port}-{id}.",
                           "https://{port}-{id}.a; script-src *",
                           "https://{port}-{id}.a/sandbox/{id}/{port}",
                           "https://a b/sandbox/{id}/{port}",
                           "https:///sandbox/{id}/{port}",
                           "javascript://{port}-{id}.a"};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        cr_assert_not(port_url_check(cases[i], NULL), "%s", cases[i]);
}

Test(port_url, only_a_plain_page_of_a_local_cluster_uses_plain_http)
{
    const char *cases[][4] = {
        {"c.localhost:3", "127.0.0.1:1", NULL, "http://{port}-{id}.c.localhost:1"},
        {"c.localhost:3", "127.0.0.1:1", "secure", "https://{port}-{id}.c.localhost:3"},
        {"c.localhost:3", "off", NULL, "https://{port}-{id}.c.localhost:3"},
        {"example.com", "0.0.0.0:1", NULL, "https://{port}-{id}.example.com"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_free char *url = port_url_default(cases[i][0], cases[i][1], cases[i][2] != NULL);
        cr_assert_str_eq(url, cases[i][3]);
    }
}
