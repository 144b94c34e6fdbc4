#pragma once

#include "common/base/json.h"

/* Draws a sandbox's history, as the API gives it, oldest at the top. A snapshot's newest child goes
 * on below it and the others branch off, so a straight line of any length stays one column wide. */
void tree_draw(FILE *out, const json_t *history);
