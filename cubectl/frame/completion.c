#include "cubectl/frame/completion.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/manual.h"

enum {
    WORD_MAX = 128
};

static const struct {
    const char *shell, *script;
} scripts[] = {
    {"bash",
     "_cubectl() {\n"
     "    mapfile -t COMPREPLY < <(\"$1\" completion words -- \"${COMP_WORDS[@]:1:COMP_CWORD}\")\n"
     "}\n"
     "complete -o default -F _cubectl cubectl\n"},
    {"zsh", "#compdef cubectl\n"
            "local -a found\n"
            "found=(${(f)\"$($words[1] completion words -- \"${(@)words[2,CURRENT]}\")\"})\n"
            "if (($#found)); then compadd -a found; else _files; fi\n"},
    {"fish", "complete -c cubectl -a '(cubectl completion words -- (commandline -opc)[2..] "
             "(commandline -ct | string collect --allow-empty))'\n"},
};

/* `found` is an object that serves as a set. The shell takes these as they are, so only plain names
 * pass. */
static void offer(json_t *found, const char *typed, const char *prefix, const char *name)
{
    auto_free char *word = xasprintf("%s%s", prefix, name);
    if (text_is_name(name, WORD_MAX) && text_after(word, typed))
        json_object_set_new(found, word, json_null());
}

static void offer_options(json_t *found, const char *typed, const struct command_option *option)
{
    for (; option && option->name; option++)
        offer(found, typed, "--", option->name);
}

static void offer_sandboxes(json_t *found, const char *typed)
{
    struct error unreachable;
    auto_json json_t *page = NULL;
    if (!client_call("GET", "/v2/sandboxes", NULL, &page, &unreachable))
        return;
    for (size_t i = 0; i < json_array_size(page); i++)
        offer(found, typed, "", json_get_text(json_array_get(page, i), "sandboxID"));
}

static void offer_for(const struct command *command, bool first_operand, const char *typed,
                      json_t *found)
{
    const char *operands = command->operands ? command->operands : "";
    if (*typed == '-') {
        offer_options(found, typed, command->options);
        offer_options(found, typed, manual_common_options);
    } else if (first_operand && text_after(operands, "ID") &&
               (text_after(command->name, "sandbox ") || !strchr(command->name, ' '))) {
        offer_sandboxes(found, typed);
    }
}

static void print_words(char *const *words, size_t count)
{
    const char *typed = words[count - 1];
    auto_free char *before = xstrdup("");
    for (size_t i = 0; i + 1 < count; i++) {
        auto_free char *shorter = before;
        before = xasprintf("%s%s ", shorter, words[i]);
    }
    auto_json json_t *found = json_object();
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        const char *name_left = text_after(command->name, before);
        const char *arguments = text_after(before, command->name);
        auto_free char *next = name_left ? xstrndup(name_left, strcspn(name_left, " ")) : NULL;
        if (next)
            offer(found, typed, "", next);
        else if (arguments && *arguments == ' ' && !strstr(arguments, " -- "))
            offer_for(command, !arguments[1], typed, found);
    }
    const char *word;
    const json_t *unused;
    json_object_foreach (found, word, unused)
        puts(word);
}

bool completion_run(struct invocation *call, struct error *err)
{
    if (call->operand_count > 1 && text_equal(call->operands[0], "words")) {
        print_words(call->operands + 1, call->operand_count - 1);
        return true;
    }
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
        if (text_equal(call->operands[0], scripts[i].shell))
            return fputs(scripts[i].script, stdout) >= 0 ||
                   error_from_errno(err, "write the script");
    return error_set(err, ERROR_INVALID, "the shell must be bash, zsh or fish");
}
