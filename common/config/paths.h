/* Where things are. Each function that takes a format returns a heap string. */
#pragma once

#include "common/base/macros.h"

/* Where the package keeps them. */
#define PATHS_SYSTEM_HOME "/var/lib/cubicle"
#define PATHS_SYSTEM_CACHE "/var/cache/cubicle"

/* $CUBE_HOME; by default /var/lib/cubicle for root, and ~/.local/share/cubicle for others. */
const char *paths_home(void);
/* $CUBE_CACHE; by default ~/.cache/cubicle, or for root PATHS_SYSTEM_CACHE if that exists. */
const char *paths_cache(void);
/* The cache that has this file: the user's own, or else the one that a package fills for all. */
const char *paths_cache_with(const char *name);
/* From now on, for this process and those it starts, the home is this folder of the present one. */
void paths_enter(const char *folder);
/* From now on paths_cache() gives a name, good in this process only, that does not pass through the
 * folders above the cache. For one that is about to lose the right to enter them. */
void paths_hold_cache(void);
/* Eight hexadecimal digits that follow from the home, to keep apart the cgroups, links and pins of
 * clusters that share a machine. */
const char *paths_home_tag(void);

char *paths_in_home(const char *format, ...) printf_like(1, 2);
/* One of our programs, beside the running one. */
char *paths_program(const char *name);
/* A file that ships with the programs, by its path in the source tree: "guest/kernel/build". */
char *paths_data(const char *name);
