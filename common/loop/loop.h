/* The one event loop of a process. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

/* Made on first use. */
struct event_base *loop_base(void);
/* Runs until loop_stop. */
void loop_run(void);
void loop_stop(void);

/* Has the loop call `function` soon. The only call here that is safe from other threads; the loop
 * must have been made first. */
void loop_post(void (*function)(void *), void *argument);

static inline struct timeval loop_interval(int64_t ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}
