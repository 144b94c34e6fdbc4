#include "cubectl/template/dockerfile.h"

#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/template/ignore.h"

static struct error err;

/* Without the titles, which keep the user's spelling. */
static json_t *translate(const char *text, const char *target)
{
    json_t *recipe = dockerfile_translate(text, strlen(text),
                                          &(struct dockerfile_options){.target = target}, &err);
    json_t *stages = json_object_get(recipe, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        json_t *steps = json_object_get(json_array_get(stages, i), "steps");
        for (size_t j = 0; j < json_array_size(steps); j++)
            json_object_del(json_array_get(steps, j), "title");
    }
    return recipe;
}

static const char clean[] =
    "FROM debian AS one\nENV A=1 B=\"2 3\"\nRUN <<END\n# kept\n\necho a\nEND\n"
    "COPY --chown=app a b /c/\nRUN echo a && echo b\n";

Test(dockerfile, untidy_files_mean_what_clean_ones_do)
{
    static const char *const untidy[] = {
        "\xEF\xBB\xBF"
        "FROM debian AS one\r\nENV A=1 \\\r\n B=\"2 3\"\r\nRUN <<END\r\n# kept\r\n\r\necho "
        "a\r\nEND\r\n"
        "COPY --chown=app a b /c/\r\nRUN echo a && echo b",
        "# syntax=docker/dockerfile:1\n\n  from\tdebian as one\nenv A=1 \\  \n  # why\n\n B=\"2 "
        "3\"\n"
        "run <<-'END'\n\t# kept\n\n\techo a\n\tEND\nCopy --chown=app [\"a\", \"b\", \"/c/\"]\n"
        "RUN echo a \\\n# a comment \\\n&& echo b \\\n",
    };
    auto_json json_t *expected = translate(clean, NULL);
    cr_assert(expected, "%s", err.message);
    for (size_t i = 0; i < ARRAY_SIZE(untidy); i++) {
        auto_json json_t *recipe = translate(untidy[i], NULL);
        cr_assert(json_equal(recipe, expected), "%zu: %s %s", i, err.message,
                  json_dumps(recipe, 0));
    }
}

Test(dockerfile, an_image_to_copy_from_becomes_an_earlier_stage)
{
    auto_json json_t *recipe = translate(
        "FROM a AS first\nFROM first AS second\nCOPY --from=b x /\nFROM scratch AS third\n"
        "COPY --from=1 y /\nFROM never\nBOGUS",
        "third");
    auto_free char *text =
        json_dumps(json_object_get(recipe, "stages"), JSON_COMPACT | JSON_SORT_KEYS);
    cr_assert(text, "%s", err.message);
    cr_assert_str_eq(text,
                     "[{\"fromImage\":\"a\",\"steps\":[]},{\"fromImage\":\"b\"},{\"fromStage\":1,"
                     "\"steps\":[{\"args\":[\"x\",\"/\"],\"fromStage\":2,\"type\":\"COPY\"}]},"
                     "{\"steps\":[{\"args\":[\"y\",\"/\"],\"fromStage\":3,\"type\":\"COPY\"}]}]");
}

Test(dockerfile, entrypoint_and_cmd_make_the_start_command)
{
    static const char *const cases[][2] = {
        {"CMD serve $PORT", "serve $PORT"},
        {"CMD [\"a b\", \"it's\"]\nENTRYPOINT [\"run\"]", "'run' 'a b' 'it'\\''s'"},
        {"ENTRYPOINT [\"run\"]\nCMD a b", "'run' '/bin/sh' '-c' 'a b'"},
        {"ENTRYPOINT run\nCMD [\"a\"]", "run"},
        {"CMD a\nFROM 0\nENTRYPOINT []", ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_free char *text = xasprintf("FROM a\n%s", cases[i][0]);
        auto_json json_t *recipe = translate(text, NULL);
        cr_assert(recipe, "%s", err.message);
        cr_assert_str_eq(json_get_text(recipe, "startCmd"), cases[i][1]);
    }
}

Test(dockerfile, each_fault_is_named_with_its_line)
{
    static const char *const cases[][2] = {
        {"", "no FROM"},
        {"RUN true", "line 1: RUN comes before any FROM"},
        {"FROM a\n\nONBUILD RUN true", "line 3: the instruction ONBUILD is not supported"},
        {"FROM a\nRUN --mount=type=ssh true", "RUN --mount is not supported"},
        {"FROM a\nADD https://a.test/b /", "ADD from a URL"},
        {"FROM a\nRUN <<END\ntrue", "line 2: the here-document 'END' never ends"},
        {"FROM a\nRUN <<END\ntrue\nEND \n", "never ends: remove the spaces on line 4"},
        {"FROM a AS b\nCOPY --from=b x y", "not an earlier stage"},
        {"FROM a\nENV A", "not NAME=VALUE"},
        {"FROM --platform=linux/arm64 a", "wrong architecture"},
        {"FROM $UNSET", "$UNSET is empty"},
        {"# escape=`\nFROM a", "'escape=`' is not supported"},
        {"\xFF\xFE", "not UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cr_assert_null(translate(cases[i][0], NULL), "%s", cases[i][0]);
        cr_assert(strstr(err.message, cases[i][1]), "%s", err.message);
    }
}

Test(dockerfile, any_text_gives_a_recipe_or_a_reason)
{
    static const char *const pieces[] = {
        "\nFROM ",  "\nRUN ",  "\nCOPY ", "\nENV ", "\nARG ", "\nCMD ", "\nHEALTHCHECK ",
        "\nSHELL ", "\n",      "\r",      " ",      "\t",     "\f",     "\\",
        "\"",       "'",       "<<",      "<<-",    "a",      "a",      "=",
        "#",        "--from=", "--",      "${",     "}",      "$",      "[\"a\"]",
        "[]",       "#!",      "0"};
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        char text[512], *end = stpcpy(text, round % 8 ? "FROM a\n" : "");
        end = stpcpy(end, pieces[rand_r(&seed) % 8]);
        for (int i = rand_r(&seed) % 10; i > 0; i--)
            end = stpcpy(end, pieces[(size_t)rand_r(&seed) % ARRAY_SIZE(pieces)]);
        err.code = ERROR_NONE;
        auto_json json_t *recipe = translate(text, NULL);
        cr_assert(recipe || err.code == ERROR_INVALID, "%s", text);
    }
}

Test(dockerignore, the_last_rule_that_matches_decides)
{
    static const struct {
        const char *path;
        bool excluded;
    } cases[] = {
        {"a.log", true},      {"x/y/a.log", true},        {"x/keep.log", false},
        {"build/a/b", true},  {"src/build", false},       {"a.md", true},
        {"docs/a.md", false}, {"x/node_modules/a", true}, {"# comment", false},
        {"builder", false},
    };
    auto_cleanup(ignore_clear) struct ignore_list list;
    ignore_parse(
        &list,
        "\xEF\xBB\xBF**/*.log\r\n# comment\r\n ./build/ \r\n*.md\n**/node_modules\n!*/keep.log");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        cr_assert_eq(ignore_excludes(&list, cases[i].path), cases[i].excluded, "%s", cases[i].path);
}
