#include "cubectl/frame/manual.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "cubectl/frame/completion.h"

const struct command_option manual_common_options[] = {
    {"json", NULL, "print JSON"},
    {"context", "NAME", "the cluster to call; see cubectl context"},
    {0},
};

static const char overview[] =
    ".SH DESCRIPTION\n"
    "Cubicle runs sandboxes for AI agents behind E2B's API. cubectl starts a cluster, manages it, "
    "and works with its sandboxes. Each command has a page of its own, such as "
    "\\fBcubectl\\-sandbox\\-create\\fR(1).\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B CUBE_CONTEXT\nThe context to use, as with \\fB\\-\\-context\\fR.\n"
    ".TP\n.B E2B_API_URL, E2B_API_KEY, E2B_SANDBOX_URL, SSL_CERT_FILE\n"
    "The cluster to call when no context is named. They come before the current context.\n"
    ".TP\n.B CUBE_HOME\nThe folder of this machine's own cluster.\n"
    ".SH EXIT STATUS\n"
    "0 on success, 1 on a failure and 2 on a bad command line. Commands that run a program in a "
    "sandbox pass on its status.\n";

static void print_options(FILE *out, const struct command_option *option)
{
    for (; option && option->name; option++) {
        auto_free char *form = xasprintf("%s %s", option->name, option->value ? option->value : "");
        fprintf(out, "  --%-22s %s\n", form, option->help);
    }
}

void manual_print_help(FILE *out, const struct command *command)
{
    fprintf(out, "usage: cubectl %s [OPTIONS] %s\n\n%s\n\n", command->name,
            command->operands ? command->operands : "", command->summary);
    print_options(out, command->options);
    print_options(out, manual_common_options);
    if (command->example)
        fprintf(out, "\nexample: cubectl %s\n", command->example);
}

size_t manual_list_commands(FILE *out, const char *prefix)
{
    size_t count = 0;
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        bool listed = text_after(command->name, prefix) != NULL;
        if (listed && out)
            fprintf(out, "  %-20s %s\n", command->name, command->summary);
        count += listed;
    }
    return count;
}

/* `markup` is roff's, and `text` is to appear as it is. */
static void put(FILE *page, const char *markup, const char *text)
{
    fputs(markup, page);
    for (const char *at = text; at && *at; at++) {
        const char *after_ellipsis = text_after(at, "…");
        if (after_ellipsis) {
            fputs("\\&...", page);
            at = after_ellipsis - 1;
        } else if (*at == '\\') {
            fputs("\\e", page);
        } else if (*at == '\'') {
            fputs("\\(aq", page);
        } else {
            fprintf(page, "%s%c", *at == '-' ? "\\" : at == text && *at == '.' ? "\\&" : "", *at);
        }
    }
}

static void put_options(FILE *page, const struct command_option *option)
{
    for (; option && option->name; option++) {
        put(page, ".TP\n\\fB\\-\\-", option->name);
        put(page, option->value ? "\\fR \\fI" : "", option->value);
        put(page, "\\fR\n", option->help);
        fputc('\n', page);
    }
}

static void put_command(FILE *page, const struct command *command)
{
    put(page, "\n.SH SYNOPSIS\n\\fBcubectl ", command->name);
    put(page, "\\fR [\\fIOPTIONS\\fR] \\fI", command->operands);
    fputs("\\fR\n.SH OPTIONS\n", page);
    put_options(page, command->options);
    put_options(page, manual_common_options);
    if (command->example) {
        put(page, ".SH EXAMPLE\n.nf\ncubectl ", command->example);
        fputs("\n.fi\n", page);
    }
    fputs(".SH SEE ALSO\n.BR cubectl (1)\n", page);
}

static void put_index(FILE *page)
{
    fputs("\n.SH SYNOPSIS\n\\fBcubectl\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n", page);
    fputs(overview, page);
    fputs(".SH COMMANDS\n", page);
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        put(page, ".TP\n\\fB", command->name);
        put(page, "\\fR\n", command->summary);
        fputc('\n', page);
    }
}

/* `command` is NULL for cubectl's own page. */
static bool write_page(const char *folder, const struct command *command, struct error *err)
{
    auto_free char *title =
        xasprintf("cubectl%s%s", command ? " " : "", command ? command->name : "");
    for (char *space; (space = strchr(title, ' '));)
        *space = '-';
    auto_free char *path = xasprintf("%s/%s.1", folder, title);
    auto_fclose FILE *page = fopen(path, "we");
    if (!page)
        return error_from_errno(err, "write %s", path);
    put(page, ".TH ", title);
    put(page, " 1 \"\" \"Cubicle " CUBE_VERSION "\" \"User Commands\"\n.SH NAME\n", title);
    put(page, " \\- ", command ? command->summary : "Run and use a Cubicle cluster");
    if (command)
        put_command(page, command);
    else
        put_index(page);
    return fflush(page) == 0 || error_from_errno(err, "write %s", path);
}

static bool write_pages(struct invocation *call, struct error *err)
{
    const char *folder = call->operands[0];
    bool written = folder_make(folder, 0755, err) && write_page(folder, NULL, err);
    for (size_t i = 0; written && command_at(i); i++)
        written = write_page(folder, command_at(i), err);
    return written;
}

const struct command manual_commands[] = {
    {"man", "FOLDER", "Write the manual pages", write_pages, NULL, "man ~/.local/share/man/man1"},
    {"completion", "SHELL [WORD…]", "Print the completion script for bash, zsh or fish",
     completion_run, NULL, "completion bash >/etc/bash_completion.d/cubectl"},
    {0},
};
