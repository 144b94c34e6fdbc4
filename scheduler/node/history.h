/* Marks on the database's history. Each node keeps the latest that it was given. A mark that the
 * database does not know shows that it was lost, or restored to an earlier time: the node may then
 * have things that it does not list and that are still wanted. */
#pragma once

#include "common/base/error.h"
#include "proto/node.pb-c.h"

bool history_start(struct error *err);

/* A mark that is stored and, to within a second, later than every change. May wait. */
Cube__HistoryMark history_mark(void);
/* A node that has no mark yet is taken at its word. */
bool history_knows(const Cube__HistoryMark *mark);
