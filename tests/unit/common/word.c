#include "common/template/word.h"

#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/template/path.h"

static const char *look_up(const char *name, const void *context)
{
    (void)context;
    return text_equal(name, "V") ? "3.11.2" : text_equal(name, "EMPTY") ? "" : NULL;
}

Test(word, expands_as_a_shell_would)
{
    /* The word, what it is with quotes, and without. NULL is an error. */
    static const char *const cases[][3] = {
        {"a$V/${V}x$NONE$", "a3.11.2/3.11.2x$", "a3.11.2/3.11.2x$"},
        {"\"$V '\"'$V'", "3.11.2 '$V", "\"3.11.2 '\"'3.11.2'"},
        {"\\$V\\ \"\\n\"", "$V \\n", "$V\\ \"\\n\""},
        {"${EMPTY:-${V}}${EMPTY-a}${V:+b}${NONE+c}", "3.11.2b", "3.11.2b"},
        {"${V%.*} ${V%%.*} ${V#*.} ${V##*.}", "3.11 3 11.2 2", "3.11 3 11.2 2"},
        {"$(date)", "$(date)", "$(date)"},
        {"it's", NULL, "it's"},
        {"${V", NULL, NULL},
        {"${}", NULL, NULL},
        {"${NONE:?needed}", NULL, NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        for (int form = 1; form <= 2; form++) {
            auto_free char *got = word_expand(cases[i][0], form == 1, look_up, NULL, NULL);
            const char *wanted = cases[i][form];
            cr_assert(wanted ? got && text_equal(got, wanted) : !got, "%s gave %s", cases[i][0],
                      got);
        }
    }
}

Test(word, any_text_ends_and_any_path_stays_under_the_root)
{
    static const char alphabet[] = "${}:-+#%\\\"'V..//";
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        char text[16] = "";
        for (int i = rand_r(&seed) % 15; i-- > 0;)
            text[i] = alphabet[(size_t)rand_r(&seed) % strlen(alphabet)];
        struct error err = {0};
        auto_free char *word = word_expand(text, round % 2, look_up, NULL, &err);
        cr_assert(word || err.code == ERROR_INVALID, "%s", text);

        auto_free char *path = path_join("/a", text);
        auto_free char *again = path_join("/", path);
        cr_assert(*path == '/' && !strstr(path, "/../") && text_equal(path, again), "%s", text);
    }
}
