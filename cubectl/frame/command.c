#include "cubectl/frame/command.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "cubectl/context/context.h"
#include "cubectl/frame/manual.h"
#include "cubectl/frame/output.h"

static const struct command *const *all_tables;

const char *invocation_option_at(const struct invocation *call, const char *name, size_t index)
{
    for (size_t i = 0; i < call->option_count; i++)
        if (text_equal(call->options[i].name, name) && index-- == 0)
            return call->options[i].value;
    return NULL;
}

const char *invocation_option(const struct invocation *call, const char *name)
{
    for (size_t i = call->option_count; i-- > 0;)
        if (text_equal(call->options[i].name, name))
            return call->options[i].value;
    return NULL;
}

bool invocation_pairs(const struct invocation *call, const char *option, json_t *pairs,
                      struct error *err)
{
    const char *pair;
    for (size_t i = 0; (pair = invocation_option_at(call, option, i)); i++) {
        const char *equals = strchr(pair, '=');
        if (!equals || equals == pair ||
            json_object_setn_new(pairs, pair, (size_t)(equals - pair), json_string(equals + 1)))
            return error_set(err, ERROR_INVALID, "--%s: \"%s\" is not KEY=VALUE", option, pair);
    }
    return true;
}

bool invocation_int(const struct invocation *call, const char *name, int64_t min, int64_t max,
                    int64_t *value, struct error *err)
{
    const char *text = invocation_option(call, name);
    return !text || text_to_int(text, min, max, value) ||
           error_set(err, ERROR_INVALID,
                     "--%s: \"%s\" is not a number from %" PRId64 " to %" PRId64, name, text, min,
                     max);
}

static bool check_operand_count(const struct command *command, size_t count, struct error *err)
{
    auto_free char *words = xstrdup(command->operands ? command->operands : "");
    size_t most = 0;
    bool endless = strstr(words, "…") || strstr(words, "...");
    for (char *rest = words, *word; (word = strsep(&rest, " "));) {
        if (!*word || text_equal(word, "--"))
            continue;
        if (++most > count && *word != '[')
            return error_set(err, ERROR_INVALID, "%s is missing", word);
    }
    return endless || count <= most || error_set(err, ERROR_INVALID, "too many arguments");
}

/* `*value` becomes what follows its name: "" or "=VALUE". */
static const struct command_option *find_option(const struct command_option *option,
                                                const char *typed, const char **value)
{
    const char *name = text_after(typed, "--");
    for (; name && option && option->name; option++) {
        *value = text_after(name, option->name);
        if (*value && (!**value || **value == '='))
            return option;
    }
    return NULL;
}

/* Takes argv[*at], and the next too if that is its value. */
static bool parse_option(struct invocation *call, const struct command *command, int argc,
                         char **argv, int *at, struct error *err)
{
    const char *typed = argv[*at], *value = "";
    const struct command_option *option = find_option(command->options, typed, &value)
                                              ?: find_option(manual_common_options, typed, &value);
    if (!option)
        return error_set(err, ERROR_INVALID, "unknown option %s", typed);
    if (*value && !option->value)
        return error_set(err, ERROR_INVALID, "--%s takes no value", option->name);
    if (!*value && option->value && *at + 1 == argc)
        return error_set(err, ERROR_INVALID, "--%s needs %s", option->name, option->value);
    value = *value ? value + 1 : option->value ? argv[++*at] : "";
    array_append(call->options, call->option_count, ((struct given_option){option->name, value}));
    return true;
}

bool invocation_parse(struct invocation *call, const struct command *command, int argc, char **argv,
                      struct error *err)
{
    *call = (struct invocation){.operands = xcalloc((size_t)argc + 1, sizeof(char *))};
    bool options_ended = false;
    for (int at = 0; at < argc; at++) {
        if (options_ended || argv[at][0] != '-' || !argv[at][1])
            call->operands[call->operand_count++] = argv[at];
        else if (text_equal(argv[at], "--"))
            options_ended = true;
        else if (!parse_option(call, command, argc, argv, &at, err))
            return false;
    }
    call->json = invocation_option(call, "json");
    return check_operand_count(command, call->operand_count, err);
}

void invocation_clear(struct invocation *call)
{
    free(call->operands);
    free(call->options);
}

const struct command *command_at(size_t index)
{
    for (const struct command *const *table = all_tables; *table; table++)
        for (const struct command *command = *table; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}

/* How many words of `argv` spell the name, or 0. */
static int match_name(const char *name, int argc, char **argv)
{
    for (int words = 0; words < argc; name++) {
        name = text_after(name, argv[words++]);
        if (!name || *name != ' ')
            return name && !*name ? words : 0;
    }
    return 0;
}

static bool asks_for_help(int argc, char **argv)
{
    for (int i = 0; i < argc && !text_equal(argv[i], "--"); i++)
        if (text_equal(argv[i], "--help") || text_equal(argv[i], "-h"))
            return true;
    return false;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct error err = {0};
    auto_cleanup(invocation_clear) struct invocation call;
    bool understood = invocation_parse(&call, command, argc, argv, &err);
    /* In the environment, so that a cubectl which this one starts has it too. */
    if (invocation_option(&call, "context"))
        setenv(CONTEXT_VARIABLE, invocation_option(&call, "context"), true);
    if (understood && command->run(&call, &err) &&
        (fflush(stdout) == 0 || error_from_errno(&err, "write the output")))
        return call.exit_status;
    fputs("cubectl: ", stderr);
    output_text(stderr, err.message, true);
    fputs(understood ? "\n" : "\n\n", stderr);
    if (!understood)
        manual_print_help(stderr, command);
    return understood ? 1 : 2;
}

int command_main(const struct command *const *tables, int argc, char **argv)
{
    argc--, argv++;
    if (argc == 1 && text_equal(argv[0], "--version")) {
        puts("cubectl " CUBE_VERSION);
        return 0;
    }
    all_tables = tables;
    bool help_first = argc > 1 && text_equal(argv[0], "help");
    argc -= help_first, argv += help_first;
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        int words = match_name(command->name, argc, argv);
        if (words && (help_first || asks_for_help(argc - words, argv + words))) {
            manual_print_help(stdout, command);
            return 0;
        }
        if (words)
            return run(command, argc - words, argv + words);
    }
    bool asked =
        help_first || argc == 0 || asks_for_help(argc, argv) || text_equal(argv[0], "help");
    FILE *out = asked ? stdout : stderr;
    auto_free char *group = xasprintf("%s ", argc ? argv[0] : "");
    bool in_group = manual_list_commands(NULL, group) > 0;
    if (!asked && (!in_group || argc > 1))
        fprintf(out, "cubectl: unknown command %s\n\n", argv[in_group]);
    fputs("usage: cubectl COMMAND [--help]\n\n", out);
    manual_list_commands(out, in_group ? group : "");
    return asked ? 0 : 2;
}
