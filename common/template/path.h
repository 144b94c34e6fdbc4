/* Paths inside an image, as text: nothing here looks at a file. Results are on the heap. */
#pragma once

#include <stdbool.h>

/* `path`, taken from the absolute `folder` unless it is absolute itself, with no ".", "..", or
 * needless slash. ".." stops at the root. */
char *path_join(const char *folder, const char *path);

/* The next two take paths that path_join gave. */
char *path_parent(const char *path);
/* Whether `path` is `folder` or lies under it. */
bool path_within(const char *path, const char *folder);
