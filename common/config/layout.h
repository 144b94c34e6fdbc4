/* Who may use what in the home. Whatever the table in layout.c does not name is root's. */
#pragma once

#include "common/config/account.h"

/* As root: makes the home and what `account` needs in it, and gives all that is there its owner and
 * mode. That includes what an earlier release, a restore or an operator left to root. */
bool layout_prepare(enum account account, struct error *err);

/* Gives one file that was just made, such as a socket, its owner and mode. A path that the table
 * does not name is left alone. */
bool layout_apply(const char *path, struct error *err);

/* Fails, naming the first, if anything in the home has another owner or mode than it should. */
bool layout_check(struct error *err);
