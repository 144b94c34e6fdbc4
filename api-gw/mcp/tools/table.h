/* The tools. Their listing, the check of their arguments and their dispatch come from one table. */
#pragma once

#include "api-gw/mcp/call.h"

struct tool;

/* The `tools` of a ListToolsResult. */
json_t *tools_describe(void);
/* NULL, with the cause, unless there is such a tool and the arguments fit its schema. */
const struct tool *tools_find(const char *name, json_t *arguments, struct error *err);
/* The CallToolResult. Waits. */
json_t *tools_run(const struct tool *tool, struct call *call);
