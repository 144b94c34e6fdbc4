/* Our own standard input and terminal, for commands that lend them to a sandbox. */
#pragma once

#include "common/base/json.h"
#include "common/http/transport.h"

/* Standard input as a transport that tasks can read and abort, whatever kind of file it is; or
 * NULL. Call it once. */
struct transport *console_input(struct error *err);

/* These two do nothing unless standard input is a terminal. */
void console_make_raw(void);
void console_restore(void);

/* As envd's Terminal message; 80 by 24 if there is no terminal. */
json_t *console_size(void);
