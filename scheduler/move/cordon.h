/* The nodes that are to get no new work. */
#pragma once

#include "common/base/error.h"

bool cordon_open(struct error *err);
bool cordon_is_set(const char *node);
/* Durable. Waits. */
bool cordon_set(const char *node, bool cordoned, struct error *err);
