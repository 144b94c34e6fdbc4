/* Finds the host's cgroup controllers in the kernel's tables. Plain functions of text. */
#pragma once

#include <stdbool.h>

/* From the text of /proc/self/mounts: where the v1 `controller` is mounted, or with NULL the v2
 * hierarchy. A heap string, or NULL. */
char *hierarchy_find_mount(const char *mounts, const char *controller);
/* From the text of /proc/self/cgroup: our group in a v1 controller, or with "" in v2. A heap
 * string, or NULL. */
char *hierarchy_find_own_group(const char *groups, const char *controller);
/* The number after `key` and a space at the start of a line, as in memory.stat; 0 if none. */
unsigned long long hierarchy_read_counter(const char *text, const char *key);
