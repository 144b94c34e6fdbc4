#include "proxy/request/reuse.h"

#include <criterion/criterion.h>

#include "common/base/text.h"

static const Cube__Route route = {.access_token = "id_secret"};

static char *sender_with(const char *name, const char *value, enum access access)
{
    struct http_request request = {.method = "GET", .target = "/"};
    http_headers_add(&request.headers, "x-forwarded-for", "first");
    http_headers_add(&request.headers, name, value);
    char *sender = reuse_sender(&request, &route, access);
    http_headers_clear(&request.headers);
    return sender;
}

Test(reuse, a_sender_is_told_by_its_standing_and_by_each_field_of_a_name)
{
    auto_free char *owner = sender_with("X-Access-Token", "id_secret", ACCESS_OWNER);
    auto_free char *again = sender_with("Accept", "*/*", ACCESS_OWNER);
    auto_free char *stranger = sender_with("Accept", "*/*", ACCESS_UNPROVEN);
    auto_free char *forwarded = sender_with("X-Forwarded-For", "second", ACCESS_OWNER);
    cr_assert_str_eq(owner, again);
    cr_assert_str_neq(owner, stranger);
    cr_assert_str_neq(owner, forwarded);
}

Test(reuse, a_sender_is_never_cut_short)
{
    static char cookie[REUSE_SENDER_MAX + 1];
    size_t whole = 0;
    for (size_t length = REUSE_SENDER_MAX - 64; length <= REUSE_SENDER_MAX; length++) {
        memset(cookie, 'c', length);
        auto_free char *sender = sender_with("Cookie", cookie, ACCESS_PUBLIC);
        cr_assert(!sender || strstr(sender, cookie));
        whole += sender != NULL;
    }
    cr_assert(whole > 0 && whole < 64);
}
