#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "nodelet/embedded/options.h"
#include "nodelet/embedded/subordinate.h"

Test(subordinate, ranges_by_name_and_by_number_add_up_and_bad_lines_are_passed_over)
{
    const char *table = "# ada:1:70000\nadam:100000:65536\nada:200000:1000\nada:x:5\nada:0:9\nada\n"
                        "ada:4294967290:100\n1000:300000:70000\r\nada:500000:10";
    struct subordinate_ranges found;
    cr_assert_eq(subordinate_find(table, "ada", 1000, 65536, &found), 65536);
    cr_assert_eq(found.count, 2);
    cr_assert(found.ranges[0].first == 200000 && found.ranges[0].count == 1000);
    cr_assert(found.ranges[1].first == 300000 && found.ranges[1].count == 64536);
    cr_assert_eq(subordinate_find(table, "ada", 1001, 65536, &found), 1010);
}

Test(options, a_secret_becomes_a_placeholder_and_allows_its_domains)
{
    auto_cleanup(options_clear) struct options options = {0};
    struct error err;
    char *texts[] = {"allow=a.test", "secret=Key@B.test,*.c.test=x=@y", "publish=0.0.0.0:81:80"};
    cr_assert(options_parse(&options, texts, ARRAY_SIZE(texts), &err), "%s", err.message);
    cr_assert_str_eq(options.secrets[0]->value, "x=@y");
    cr_assert_str_eq(options.environment[0]->key, "Key");
    cr_assert_str_eq(options.environment[0]->value, "${e2b.secrets.key}");
    cr_assert(options.allowed_count == 3 && options.placeholders[0]->n_domains == 2);
    cr_assert_str_eq(options.placeholders[0]->domains[0], "b.test");
    cr_assert(options.ports[0].port == 80 && options.ports[0].address.sin_port == htons(81) &&
              options.ports[0].address.sin_addr.s_addr == INADDR_ANY);
}

Test(options, any_value_is_taken_or_refused_by_name)
{
    static const char *const names[] = {"mount", "publish", "secret", "allow", "env", "memory"};
    static const char *const pieces[] = {":",  "=",  "@",      ",",   "/",  "/tmp",     "80",
                                         "rw", "..", "a.test", "KEY", "-1", "10.0.0.1", "\xff"};
    srandom(3);
    for (int round = 0; round < 20000; round++) {
        const char *name = names[(size_t)random() % ARRAY_SIZE(names)];
        char text[128];
        text_format(text, sizeof(text), "%s=", name);
        for (long left = random() % 6; left > 0; left--)
            text_copy(text + strlen(text), sizeof(text) - strlen(text),
                      pieces[(size_t)random() % ARRAY_SIZE(pieces)]);
        auto_cleanup(options_clear) struct options options = {0};
        struct error err;
        if (!options_parse(&options, (char *[]){text}, 1, &err))
            cr_assert(err.code == ERROR_INVALID && text_after(err.message + 2, name), "%s", text);
        else if (options.mount_count)
            cr_assert(*options.mounts[0]->guest_path == '/' && options.mounts[0]->guest_path[1]);
    }
}
