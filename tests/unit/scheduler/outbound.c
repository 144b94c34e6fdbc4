#include "scheduler/webhook/outbound.h"

#include <criterion/criterion.h>

#include "common/base/text.h"

Test(outbound, a_url_is_taken_apart)
{
    struct target target;
    cr_assert(outbound_parse("https://Hooks.test?a=/b", &target, NULL));
    cr_assert(target.secure && target.port == 443);
    cr_assert_str_eq(target.host, "hooks.test");
    cr_assert_str_eq(target.path, "/?a=/b");
    cr_assert(outbound_parse("http://203.0.113.9:81/a@b", &target, NULL));
    cr_assert(!target.secure && target.port == 81);
    cr_assert_str_eq(target.authority, "203.0.113.9:81");
}

Test(outbound, whatever_passes_is_safe_in_a_request)
{
    static const char *const pieces[] = {"a", "test", ".",    "1", "80", ":", "/",    "?", "#",
                                         "@", " ",    "\r\n", "[", "]",  "%", "\xff", "\\"};
    unsigned seed = 1, passed = 0;
    for (int round = 0; round < 20000; round++) {
        char url[128] = "http://", *end = url + strlen(url);
        for (int left = rand_r(&seed) % 8; left > 0; left--)
            end = stpcpy(end, pieces[(size_t)rand_r(&seed) % ARRAY_SIZE(pieces)]);
        struct target target;
        if (!outbound_parse(url, &target, NULL))
            continue;
        passed++;
        cr_assert(*target.host && target.port && *target.path == '/', "%s", url);
        cr_assert(!strpbrk(target.authority, "@/\\[%# \r\n"), "%s", url);
        cr_assert(!strpbrk(target.path, "# \r\n\xff"), "%s", url);
    }
    cr_assert_gt(passed, 100);
}
