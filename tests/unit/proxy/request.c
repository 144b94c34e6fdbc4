#include <criterion/criterion.h>

#include "common/base/text.h"
#include "common/channel/channel.h"
#include "proxy/request/access.h"
#include "proxy/request/address.h"

static struct http_request request_with(const char *name, const char *value)
{
    struct http_request request = {.method = "GET", .host = "", .path = "/"};
    if (name)
        http_headers_add(&request.headers, name, value);
    return request;
}

Test(address, the_host_wins_over_headers_and_headers_over_the_path)
{
    struct http_request request = request_with("e2b-sandbox-id", "second");
    http_headers_add(&request.headers, "e2b-sandbox-port", "2");
    request.host = "1-first.example.org:443";
    request.path = "/sandbox/third/3/rest";
    struct address address;
    cr_assert(address_of_request(&request, &address, NULL));
    cr_assert(text_equal(address.sandbox_id, "first") && address.port == 1);
    request.host = "10-0-0-1.example.org";
    cr_assert(address_of_request(&request, &address, NULL));
    cr_assert(text_equal(address.sandbox_id, "second") && address.prefix_length == 0);
    http_headers_clear(&request.headers);
    cr_assert(address_of_request(&request, &address, NULL));
    cr_assert(text_equal(address.sandbox_id, "third") && address.port == 3);
    cr_assert_str_eq(request.path + address.prefix_length, "/rest");
}

Test(address, any_path_gives_a_valid_address_or_an_error)
{
    unsigned seed = 1, taken = 0;
    for (int round = 0; round < 20000; round++) {
        char path[24] = "/sandbox/";
        for (int i = rand_r(&seed) % 12; i >= 0; i--)
            path[9 + i] = "//a0179+-.%A"[rand_r(&seed) % 12];
        struct http_request request = {.host = "", .path = path};
        struct address address;
        if (!address_of_request(&request, &address, NULL))
            continue;
        taken++;
        cr_assert(address.port > 0 && text_is_name(address.sandbox_id, ADDRESS_ID_MAX), "%s", path);
        cr_assert(path[address.prefix_length] == '/' || !path[address.prefix_length], "%s", path);
    }
    cr_assert_gt(taken, 100);
}

static Cube__Route private_route(void)
{
    Cube__Route route = CUBE__ROUTE__INIT;
    route.access_token = "0tQG31xiMp0IOQfaz9dcwi72L1CPo8e0";
    route.traffic_token = "traffic";
    return route;
}

Test(access, each_port_wants_its_own_token)
{
    Cube__Route route = private_route();
    const struct {
        const char *path, *header, *value;
        uint16_t port;
        enum access expected;
    } cases[] = {
        {"/rpc", "X-Access-Token", route.access_token, CHANNEL_ENVD_PORT, ACCESS_OWNER},
        {"/rpc", "X-Access-Token", "", CHANNEL_ENVD_PORT, ACCESS_REFUSED},
        {"/rpc", ACCESS_TRAFFIC_HEADER, "traffic", CHANNEL_ENVD_PORT, ACCESS_REFUSED},
        {"/health", NULL, NULL, CHANNEL_ENVD_PORT, ACCESS_UNPROVEN},
        {"/", ACCESS_TRAFFIC_HEADER, "traffic", 80, ACCESS_PUBLIC},
        {"/", ACCESS_TRAFFIC_HEADER, "traffi", 80, ACCESS_REFUSED},
        {"/health", "X-Access-Token", route.access_token, 80, ACCESS_REFUSED},
        {"/execute", ACCESS_TRAFFIC_HEADER, "traffic", 49999, ACCESS_REFUSED},
        {"/files", ACCESS_TRAFFIC_HEADER, "traffic", 49999, ACCESS_REFUSED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct http_request request = request_with(cases[i].header, cases[i].value);
        cr_expect_eq(access_decide(&route, cases[i].port, &request, cases[i].path, NULL, 0, NULL),
                     cases[i].expected, "case %zu", i);
        http_headers_clear(&request.headers);
    }
}

Test(access, a_signature_proves_only_what_was_signed)
{
    Cube__Route route = private_route();
    struct http_request request = request_with(NULL, NULL);
    Cube__FileSignature url = CUBE__FILE_SIGNATURE__INIT;
    url.path = "hello.txt";
    url.operation = "read";
    url.user = "user";
    url.signature = "v1_gUtH/s9YCJWgCizjfUxuWfhFE4QSydOWEIIvfLwDr6E"; /* made by the SDK */
    cr_assert_eq(access_decide(&route, CHANNEL_ENVD_PORT, &request, "/files", &url, 0, NULL),
                 ACCESS_OWNER);
    url.operation = "write";
    cr_assert_eq(access_decide(&route, CHANNEL_ENVD_PORT, &request, "/files", &url, 0, NULL),
                 ACCESS_UNPROVEN);
}
