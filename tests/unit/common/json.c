#include "common/base/json.h"

#include <criterion/criterion.h>
#include <string.h>

Test(json, values_are_counted_and_strings_are_not_looked_into)
{
    static const struct {
        const char *text;
        size_t values;
    } cases[] = {
        {"1", 1},
        {"[ ]", 1},
        {"[[],{ }]", 3},
        {"{\"a,[{\": [1, \"\\\",[\", \"\\\\\", {}]}", 6},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const char *text = cases[i].text;
        size_t values;
        struct error err;
        cr_assert(json_check(text, strlen(text), cases[i].values, &values, &err), "%s", text);
        cr_assert_eq(values, cases[i].values, "%s", text);
        cr_assert_not(json_check(text, strlen(text), values - 1, NULL, &err), "%s", text);
        cr_assert_eq(err.code, ERROR_TOO_LARGE);
    }
}

Test(json, closing_first_gains_no_depth)
{
    char text[2 * JSON_DEPTH_MAX + 1];
    memset(text, ']', JSON_DEPTH_MAX);
    memset(text + JSON_DEPTH_MAX, '[', JSON_DEPTH_MAX + 1);
    cr_assert(json_check(text, sizeof(text) - 1, SIZE_MAX, NULL, NULL));
    cr_assert_not(json_check(text, sizeof(text), SIZE_MAX, NULL, NULL));
}
