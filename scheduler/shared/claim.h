/* Locks by name, for things that have no object in memory to hold one. */
#pragma once

#include "common/loop/task.h"

struct claim;

/* Waits for the holders of "KIND/ID" that came before. */
struct claim *claim_take(const char *kind, const char *id);
bool claim_is_taken(const char *kind, const char *id);
/* Takes a pointer to NULL. */
void claim_drop(struct claim **claim);

#define auto_claim auto_cleanup(claim_drop) __attribute__((unused))
