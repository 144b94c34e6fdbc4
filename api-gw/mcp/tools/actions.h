/* What the rows of table.c do. Each adds to the call's output and waits; an error is added to that
 * output, for the model to read. */
#pragma once

#include "api-gw/mcp/call.h"

enum {
    TOOL_SANDBOX_SECONDS = 600,
    TOOL_RUN_SECONDS = 60,
};

typedef bool tool_action(struct call *call, struct error *err);

/* sandbox.c */
tool_action tool_create, tool_list, tool_set_timeout, tool_expose, tool_checkpoint, tool_rollback,
    tool_fork, tool_kill;
/* files.c */
tool_action tool_read_file, tool_write_file, tool_list_files;
/* code.c */
tool_action tool_run_code;
/* command.c */
tool_action tool_run_command;
/* Runs `browse ACTION -- ARGUMENTS…` in the sandbox. Takes over the array. */
bool tool_browse(struct call *call, const char *action, json_t *arguments, struct error *err);
