/* Paths as clients write them. */
#pragma once

#include "guest/agent/system/account.h"

/* The absolute form of `path`, with no "." or empty parts. "" is `directory`; "~" and other
 * relative paths start at `home`. ".." is left to the kernel, which knows where links lead. */
bool path_resolve(const char *path, const char *home, const char *directory, char out[PATH_MAX],
                  struct error *err);

/* What follows the last '/', or "/" for the root. */
const char *path_name(const char *path);
/* On the heap. */
char *path_child(const char *folder, const char *name);
char *path_folder(const char *path);

/* Makes the folder and its missing parents, owned by `owner`. Blocks. */
bool path_make_folders(const char *path, const struct account *owner, struct error *err);

void path_format_error(struct error *err, const char *action, const char *path);
/* Like error_from_errno, but a path that is missing or unusable is the client's mistake. */
#define path_error(err, action, path) (path_format_error(err, action, path), error_failure())
