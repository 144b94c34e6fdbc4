#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"

Test(encoding, base64_matches_rfc_4648_and_round_trips)
{
    char text[BASE64_SIZE(64)], bytes[64], back[66];
    size_t size;
    base64_encode(text, "fooba", 5);
    cr_assert_str_eq(text, "Zm9vYmE=");
    cr_assert_not(base64_decode(back, &size, "Zm9vY", 5));
    cr_assert_not(base64_decode(back, &size, "Zm=v", 4));
    unsigned seed = 1;
    for (size_t length = 0; length <= sizeof(bytes); length++) {
        for (size_t i = 0; i < length; i++)
            bytes[i] = (char)rand_r(&seed);
        cr_assert(base64_decode(back, &size, text, base64_encode(text, bytes, length)));
        cr_assert(size == length && memcmp(back, bytes, length) == 0);
    }
}

Test(clock, reads_what_it_writes_and_any_offset)
{
    char text[CLOCK_TEXT_SIZE];
    int64_t ms;
    cr_assert_str_eq(clock_format(1767323045678, text), "2026-01-02T03:04:05.678Z");
    cr_assert(clock_parse(text, &ms) && ms == 1767323045678);
    cr_assert(clock_parse("2026-01-02T04:34:05.6789+01:30", &ms) && ms == 1767323045678);
    cr_assert_not(clock_parse("2026-01-02T03:04:05", &ms));
}

Test(text, utf8_validity_agrees_with_jansson)
{
    static const char bytes[] = "a\x80\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\x8f\x90\xf5";
    unsigned seed = 2;
    for (int round = 0; round < 20000; round++) {
        char text[5] = "";
        for (int i = rand_r(&seed) % 4; i >= 0; i--)
            text[i] = bytes[(size_t)rand_r(&seed) % (sizeof(bytes) - 1)];
        auto_free char *repaired = text_to_utf8(text, strlen(text));
        auto_json json_t *before = json_string(text);
        auto_json json_t *after = json_string(repaired);
        if (!after || (before != NULL) != text_equal(text, repaired))
            cr_assert_fail("round %d", round);
    }
}

Test(table, behaves_as_an_array_would)
{
    struct table table = {0};
    void *model[500] = {0}, *value;
    unsigned seed = 3;
    for (int round = 0; round < 20000; round++) {
        size_t at = (size_t)rand_r(&seed) % ARRAY_SIZE(model);
        auto_free char *key = xasprintf("key %zu", at);
        value = rand_r(&seed) % 3 ? &model[at] : NULL;
        void *old = value ? table_put(&table, key, value) : table_remove(&table, key);
        if (old != model[at] || table_get(&table, key) != value)
            cr_assert_fail("round %d", round);
        model[at] = value;
    }
    table_foreach (value, &table)
        *(void **)value = NULL;
    cr_assert_arr_eq(model, (void * [ARRAY_SIZE(model)]){0}, sizeof(model));
    table_clear(&table, NULL);
}

Test(table, shrinks_once_it_has_been_emptied_in_a_visit)
{
    for (size_t kept = 0; kept < 2; kept++) {
        struct table table = {0};
        for (int i = 0; i < 5000; i++) {
            char *key = xasprintf("%d", i);
            table_put(&table, key, key);
        }
        char *key;
        table_foreach (key, &table)
            if (table.count > kept)
                free(table_remove(&table, key));
        if (kept)
            table_put(&table, "new", xstrdup("new"));
        cr_assert_eq(table.count, 2 * kept);
        cr_assert_eq(table.bucket_count, 16 * kept);
        table_clear(&table, free);
    }
}

Test(file, removes_a_tree_deeper_than_a_path_and_follows_no_link)
{
    char top[] = "/tmp/tree-XXXXXX";
    cr_assert(mkdtemp(top));
    auto_free char *kept = xasprintf("%s/kept", top);
    auto_free char *file = xasprintf("%s/file", kept);
    auto_free char *tree = xasprintf("%s/a/b", top);
    cr_assert(folder_make(kept, 0700, NULL) && file_replace(file, "x", 1, 0600, NULL));
    cr_assert(folder_make(tree, 0700, NULL) && chdir(tree) == 0);
    for (int depth = 0; depth < 600; depth++)
        cr_assert(symlink(kept, "link") == 0 && mkdir("downwards", 0700) == 0 &&
                  chdir("downwards") == 0);
    struct error err;
    cr_assert(tree_remove(tree, &err), "%s", err.message);
    cr_assert(!file_exists(tree) && file_exists(file));
    cr_assert(tree_remove(top, &err) && tree_remove(top, &err));
}

Test(log, a_message_cannot_forge_a_line, .init = cr_redirect_stderr)
{
    log_set_request_id("\"}");
    log_warn("one\n{\"level\":\"error\"} \\ \xff");
    char line[512];
    cr_assert(fgets(line, sizeof(line), cr_get_redirected_stderr()));
    auto_json json_t *record = json_loads(line, 0, NULL);
    cr_assert_str_eq(json_get_text(record, "level"), "warn");
    cr_assert_str_eq(json_get_text(record, "request"), "\"}");
    cr_assert_str_eq(json_get_text(record, "message"),
                     "one\n{\"level\":\"error\"} \\ \xef\xbf\xbd");
}
