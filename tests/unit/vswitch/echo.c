#include "vswitch/egress/echo.h"

#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "common/base/macros.h"

static void assert_concealed(const struct echo_secrets *secrets, const char *field,
                             const char *expected)
{
    auto_headers struct http_headers reply = {0};
    http_headers_add(&reply, "Echo", field);
    echo_conceal(&reply, secrets);
    cr_assert_str_eq(http_headers_get(&reply, "Echo"), expected);
}

Test(echo, a_secret_that_holds_another_is_concealed_whole)
{
    struct echo_secret items[] = {{"A", "password"}, {"B", "db://ann:password@host"}};
    assert_concealed(&(struct echo_secrets){items, ARRAY_SIZE(items)},
                     "db://ann:password@host password", "B A");
}

Test(echo, a_secret_is_known_as_a_field_or_a_query_carried_it)
{
    const struct echo_secrets secrets = {&(struct echo_secret){"$K", " first\nsecond\r\n"}, 1};
    assert_concealed(&secrets, "<first second>", "<$K>");
    assert_concealed(&secrets, "?a=%20first%0Asecond%0D%0A&b=first%0Asecond", "?a=%24K&b=%24K");

    auto_cleanup(mask_clear) struct mask mask = {0};
    echo_prepare_mask(&mask, &secrets);
    const char body[] = "<first second><first\nsecond>                              ";
    size_t size = strlen(body);
    const char *expected = "<************><************>";
    const char *masked = mask_filter(&mask, body, &size);
    cr_assert_geq(size, strlen(expected));
    cr_assert_arr_eq(masked, expected, strlen(expected));
}

Test(echo, a_line_end_after_a_secret_does_not_hold_back_a_streams_lines)
{
    auto_cleanup(mask_clear) struct mask mask = {0};
    echo_prepare_mask(&mask, &(struct echo_secrets){&(struct echo_secret){"K", "password\n"}, 1});
    const char event[] = "data: password\n";
    size_t size = strlen(event);
    const char *masked = mask_filter(&mask, event, &size);
    cr_assert_eq(size, strlen(event));
    cr_assert_arr_eq(masked, "data: ********\n", size);
}
