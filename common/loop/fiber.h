/* A stack of its own to run a function on. Only task.c uses it. */
#pragma once

#include <stdbool.h>

struct fiber;

struct fiber *fiber_new(void (*function)(void *), void *argument);
/* Runs the fiber until it suspends. If its function returns instead, frees it and returns false. */
bool fiber_resume(struct fiber *fiber);
/* Called on the fiber: goes back to fiber_resume's caller. */
void fiber_suspend(struct fiber *fiber);
