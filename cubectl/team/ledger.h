/* Usage and the audit log. */
#pragma once

#include "cubectl/frame/command.h"

extern const struct command ledger_commands[];
