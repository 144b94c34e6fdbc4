/* What the tables of commands say of themselves: help, manual pages and completion. */
#pragma once

#include "cubectl/frame/command.h"

/* The options that every command takes. It ends with an empty row. */
extern const struct command_option manual_common_options[];

void manual_print_help(FILE *out, const struct command *command);
/* Those whose name starts with `prefix`. Returns how many there are; `out` may be NULL. */
size_t manual_list_commands(FILE *out, const char *prefix);

/* `man` and `completion`. */
extern const struct command manual_commands[];
