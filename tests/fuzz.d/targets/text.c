/* Files that people type. */
#include "common/config/config.h"
#include "common/template/word.h"
#include "cubectl/template/dockerfile.h"
#include "cubectl/template/ignore.h"
#include "tests/fuzz.d/target.h"

/* The text as a Windows editor would save it, on the heap; or NULL if it is partly so already. */
static char *for_windows(struct input input)
{
    if (memchr(input.data, '\r', input.size) || memchr(input.data, '\0', input.size) ||
        (input.size > 0 && input.data[0] == 0xef))
        return NULL;
    char *text = xcalloc(2 * input.size + 4, 1), *at = stpcpy(text, "\xef\xbb\xbf");
    for (size_t i = 0; i < input.size; i++) {
        if (input.data[i] == '\n')
            *at++ = '\r';
        *at++ = (char)input.data[i];
    }
    return text;
}

static void take_warning(const char *message)
{
    require(*message);
}

static json_t *translate(const char *text, size_t size)
{
    auto_json json_t *arguments = json_pack("{ss}", "GIVEN", "1");
    struct dockerfile_options options = {.arguments = arguments, .warn = take_warning};
    struct error err = {0};
    json_t *recipe = dockerfile_translate(text, size, &options, &err);
    require(recipe ? json_array_size(json_object_get(recipe, "stages")) > 0 : *err.message != 0);
    return recipe;
}

/* A refusal gives a cause, and line endings change nothing. */
static bool run_dockerfile(struct input input)
{
    auto_json json_t *recipe = translate((const char *)input.data, input.size);
    auto_free char *windows = for_windows(input);
    if (windows) {
        auto_json json_t *again = translate(windows, strlen(windows));
        require(recipe ? json_equal(recipe, again) : !again);
    }
    return recipe;
}

static void seed_dockerfile(void)
{
    seed_good(
        "# syntax=docker/dockerfile:1\nARG V=12 GIVEN\nFROM --platform=linux/amd64 debian:$V AS "
        "one\n"
        "ARG V\nENV A=1 \\\n # why\n B=\"2 3\"\nENV C d e\nWORKDIR /w\nUSER app\n"
        "RUN <<-'END'\n\techo a\n\tEND\nFROM one\nCOPY --from=one --chown=app --chmod=644 a /c/\n");
    seed_good("# escape=\\\nFROM debian\nSHELL [\"bash\", \"-c\"]\nRUN [\"echo\", \"a\"]\n"
              "COPY [\"a b\", \"/c\"]\nADD a.tar /\nCOPY <<E /f\n$A\nE\nRUN cat <<E >f\nx\nE\n");
    seed_good("FROM debian\nLABEL a=b\nEXPOSE 80\nVOLUME /v\nHEALTHCHECK --interval=1s CMD true\n"
              "ENTRYPOINT [\"a\"]\nCMD b c\n");
    seed_good("FROM debian\nRUN <<E\n#!/bin/sh\nE\nFROM debian\nCOPY --from=0 a b\nCOPY <<'E' "
              "/f\n$A\nE\n");
    seed_bad("FROM debian\nADD http://web.test/a /\n");
    seed_bad("# escape=`\nFROM debian\n");
    seed_bad("FROM debian\nRUN --mount=type=cache,target=/c true\n");
    seed_bad("FROM debian\nONBUILD RUN <<END\n");
}

static const char *look_up(const char *name, const void *context)
{
    (void)context;
    return text_equal(name, "A") ? "a/b.c" : text_equal(name, "E") ? "" : NULL;
}

/* A word with nothing special in it stays as it is. */
static bool run_word(struct input input)
{
    bool quotes = input_byte(&input) & 1;
    auto_free char *word = input_text(input);
    struct error err = {0};
    auto_free char *result = word_expand(word, quotes, look_up, NULL, &err);
    require(result ? strlen(result) <= WORD_MAX : *err.message != 0);
    require(strpbrk(word, "$\\\"'") || (result && text_equal(result, word)));
    return result;
}

static void seed_word(void)
{
    seed_good("\1'$A' \"$A\\\"\" \\$A ${E:-${A%.*}} ${A##*/} ${B+x} ${A:?why}");
    seed_bad("\0${B?why}");
}

/* The input is a path, a NUL and the rules. What covers a folder covers all that is in it. */
static bool run_ignore(struct input input)
{
    auto_free char *path = input_text(input);
    input_cut(&input, strlen(path) + 1);
    auto_free char *text = input_text(input);
    auto_free char *child = xasprintf("%s/x", path);
    auto_cleanup(ignore_clear) struct ignore_list list;
    ignore_parse(&list, text);
    for (size_t i = 0; i < list.count; i++) {
        const char *pattern = list.rules[i].pattern;
        require(!ignore_pattern_covers(pattern, path, false) ||
                (ignore_pattern_covers(pattern, path, true) &&
                 ignore_pattern_covers(pattern, child, false)));
    }
    return ignore_excludes(&list, path);
}

#define FOUR(text) text text text text

static void seed_ignore(void)
{
    seed_good("x/y/a.log\0\xef\xbb\xbf**/*.log\r\n# why\n ./build/ \n!*/keep.log");
    /* Trying each way to share out the folders among the stars would never end. */
    seed_bad(FOUR(FOUR(FOUR("a/"))) "b\0" FOUR(FOUR("**/a/")) "c");
}

struct settings {
    int64_t count, size;
    bool flag;
    const char *text;
    struct config_list list;
};

static bool load_settings(struct input input, struct settings *settings)
{
    static const struct config_key numbers[] = {
        {"count", CONFIG_INT, offsetof(struct settings, count), "1", -5, 100, NULL},
        {"size", CONFIG_SIZE, offsetof(struct settings, size), "1M", 1, INT64_MAX, NULL},
        {"flag", CONFIG_BOOL, offsetof(struct settings, flag), "no", 0, 0, NULL},
    };
    static const struct config_key texts[] = {
        {"text", CONFIG_TEXT, offsetof(struct settings, text), "", 0, 0, NULL},
        {"list", CONFIG_LIST, offsetof(struct settings, list), "", 0, 0, NULL},
    };
    auto_close int file = input_file(input);
    auto_free char *path = xasprintf("/proc/self/fd/%d", file);
    struct error err = {0};
    /* Texts are kept for the life of the process, so they are read only when there are some. */
    bool loaded = config_load(path, &err) &&
                  config_read("api", numbers, ARRAY_SIZE(numbers), settings, &err) &&
                  (!config_peek("node", "list") ||
                   config_read("node", texts, ARRAY_SIZE(texts), settings, &err));
    require(loaded || strstr(err.message, path));
    return loaded;
}

/* A refusal names the file, values are within their ranges, and line endings change nothing. */
static bool run_config(struct input input)
{
    struct settings first = {0}, second = {0};
    if (!load_settings(input, &first))
        return false;
    require(first.count >= -5 && first.count <= 100 && first.size >= 1);
    auto_free char *windows = for_windows(input);
    if (windows) {
        require(load_settings((struct input){(uint8_t *)windows, strlen(windows)}, &second));
        require(first.count == second.count && first.size == second.size &&
                first.flag == second.flag && first.list.count == second.list.count);
    }
    return true;
}

static void seed_config(void)
{
    seed_good("; why\n[API]\ncount =\xc2\xa0-3 # why\n  size: 2 GiB\nflag = \"on\"\n");
    seed_good("[node]\ntext = a\nlist = a, b,\n");
    seed_bad("[api]\nsize = 9000000000T\n");
}

const struct fuzz_target text_targets[] = {
    {"dockerfile",
     "cubectl/template/dockerfile.c cubectl/template/instruction.c cubectl/template/step.c",
     run_dockerfile, seed_dockerfile},
    {"dockerignore", "cubectl/template/ignore.c", run_ignore, seed_ignore},
    {"word", "common/template/word.c", run_word, seed_word},
    {"config", "common/config/config.c", run_config, seed_config},
    {0},
};
