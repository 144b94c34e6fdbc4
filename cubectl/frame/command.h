/* Commands are rows of tables, from which dispatch, option parsing and help all come. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

struct command_option {
    const char *name;  /* without the dashes */
    const char *value; /* what help calls its value, or NULL for a flag */
    const char *help;
};

/* A parsed command line. */
struct invocation {
    char **operands;
    size_t operand_count;
    bool json;       /* --json */
    int exit_status; /* a command that succeeds may set it */
    struct given_option {
        const char *name, *value;
    } * options;
    size_t option_count;
};

struct command {
    const char *name;     /* "sandbox exec" */
    const char *operands; /* "ID -- CMD…": [X] is optional, and X… takes any number more */
    const char *summary;
    bool (*run)(struct invocation *call, struct error *err);
    const struct command_option *options; /* NULL, or ends with an empty row */
    const char *example;                  /* NULL, or what follows "cubectl " */
};

/* The last value given, "" for a flag, or NULL. */
const char *invocation_option(const struct invocation *call, const char *name);
/* The values of an option that may be repeated, by index, and then NULL. */
const char *invocation_option_at(const struct invocation *call, const char *name, size_t index);
/* Leaves *value as it is if the option was not given. */
bool invocation_int(const struct invocation *call, const char *name, int64_t min, int64_t max,
                    int64_t *value, struct error *err);

/* Adds the KEY=VALUE pairs of a repeated option to an object. */
bool invocation_pairs(const struct invocation *call, const char *option, json_t *pairs,
                      struct error *err);

/* `argv` is what follows the command's name. Free `call` with invocation_clear either way. */
bool invocation_parse(struct invocation *call, const struct command *command, int argc, char **argv,
                      struct error *err);
void invocation_clear(struct invocation *call);

/* `tables` ends with NULL, and each of them with an empty row. Returns the exit status: 1 if the
 * command failed and 2 if it was not understood. */
int command_main(const struct command *const *tables, int argc, char **argv);
/* Each command of those tables, and then NULL. */
const struct command *command_at(size_t index);
