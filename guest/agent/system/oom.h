/* How many of the sandbox's processes the kernel has killed for lack of memory. */
#pragma once

#include <stdint.h>

/* It never falls, and stays still where there is no way to know. */
uint64_t oom_kill_count(void);

/* A container cannot see its control group, so the host lends it the file that has the count. This
 * takes the descriptor. */
void oom_count_from(int fd);
/* That descriptor, or -1. */
int oom_lent_fd(void);
