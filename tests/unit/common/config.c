#include <criterion/criterion.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/config.h"

static struct settings {
    int64_t pool, memory;
    bool open;
    struct config_list ranges;
} settings;

static bool load(const char *text, struct error *err)
{
    static const struct config_key keys[] = {
        {"pool", CONFIG_INT, offsetof(struct settings, pool), "4", 0, 100, NULL},
        {"memory", CONFIG_SIZE, offsetof(struct settings, memory), "1G", 1, INT64_MAX, NULL},
        {"open", CONFIG_BOOL, offsetof(struct settings, open), "no", 0, 0, NULL},
        {"ranges", CONFIG_LIST, offsetof(struct settings, ranges), "", 0, 0, NULL},
    };
    auto_close int fd = memfd_create("settings", 0);
    auto_free char *path = xasprintf("/proc/self/fd/%d", fd);
    cr_assert(file_write_all(fd, text, strlen(text)));
    return config_load(path, err) && config_read("node", keys, ARRAY_SIZE(keys), &settings, err);
}

Test(config, how_a_file_was_typed_or_saved_changes_nothing)
{
    static const char *const spellings[] = {
        "[node]\npool = 7\nmemory = 512M\nopen = yes\nranges = a, b\n",
        "\xef\xbb\xbf[node]\r\npool = 7\r\nmemory = 512M\r\nopen = yes\r\nranges = a, b\r\n",
        "[node]\npool\xc2\xa0=\xc2\xa0 7\nmemory = 512\xc2\xa0M\nopen = on\nranges = a,\xc2\xa0 b",
        "[node]\rpool=7\rmemory=512MiB\ropen=1\rranges=a,b,",
        "# note\n [ Node ] \n\tPool = 7 # why\n  memory = 512 m \n  open = TRUE\nranges = \"a,b\"",
    };
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct error err;
        cr_assert(load(spellings[i], &err), "%zu: %s", i, err.message);
        cr_assert(settings.pool == 7 && settings.memory == 512 << 20 && settings.open, "%zu", i);
        cr_assert(settings.ranges.count == 2 && text_equal(settings.ranges.items[1], "b"));
    }
}

Test(config, an_error_names_the_line_and_key)
{
    static const char *const cases[][2] = {
        {"[node]\n\npool = 101", ":3: pool: \"101\" is not a number from 0 to 100"},
        {"[node]\npol = 1", ":2: [node] has no key pol"},
        {"[node]\npool = 1\npool = 2", ":3: pool is already set on line 2"},
        {"[node]\nmemory = 99999999T", ":2: memory: \"99999999T\" is not a size"},
        {"[node]\npool", ":2: expected [section] or key = value"},
        {"[nodes]\npool = 1", ":2: there is no section [nodes]"},
        {"pool = 1", ":1: pool is not under a [section]"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        cr_assert_not(load(cases[i][0], &err), "%s", cases[i][0]);
        cr_assert(strstr(err.message, cases[i][1]), "%s", err.message);
    }
}

Test(config, the_environment_beats_the_file_and_the_file_the_default)
{
    setenv("CUBE_NODE_POOL", "9", 1);
    cr_assert(load("[node]\npool = 7\nopen = on", NULL));
    cr_assert(settings.pool == 9 && settings.open && settings.memory == 1 << 30);
}
