/* A stack of its own to run a function on. Only task.c makes them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct fiber;

struct fiber *fiber_new(void (*function)(void *), void *argument);
/* Runs the fiber until it suspends. If its function returns instead, frees it and returns false. */
bool fiber_resume(struct fiber *fiber);
/* Called on the fiber: goes back to fiber_resume's caller. */
void fiber_suspend(struct fiber *fiber);
/* Some stacks are kept for new fibers, each with every page that any fiber on it has touched. */
void fiber_free_spares(void);

/* Each stack takes two of the mappings that Linux allows a process, which ends if it gets none.
 * This is how many more may be made for clients' sake; some are kept back for all else. */
size_t fiber_room(void);
/* Reads vm.max_map_count. Until then it is taken to be Linux's default. */
void fiber_measure_room(void);
