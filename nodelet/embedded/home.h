/* The folder that all of a user's sandboxes share, $CUBE_HOME/embedded. Inside cube-box that is the
 * home, so a cluster beside it never takes its machines for strays. Every process holds a shared
 * lock on it; one that finds itself alone clears away what killed ones have left. */
#pragma once

#include "common/base/error.h"

#define HOME_FOLDER "embedded"

/* Waits. */
bool home_open(struct error *err);
/* Whether no other process uses the home. If so, none can until this one ends. */
bool home_seize(void);

/* Waits for the lock under which images are fetched and unpacked. Returns it to be closed, or -1.
 */
int home_lock_preparing(struct error *err);
/* Makes a folder that is removed when the home is next cleared. A heap path, or NULL. */
char *home_make_scratch(struct error *err);
/* Renames a tree out of the way, at once, and then removes it. Waits. */
bool home_discard(const char *path, struct error *err);
