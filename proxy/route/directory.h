/* The cache of routes. Nothing tells it of changes: a route is fetched again when it is old or a
 * dial fails, and while the scheduler is down it falls back on standby.h. */
#pragma once

#include "proxy/route/destination.h"

bool directory_start(struct error *err);
size_t directory_size(void);

/* Both may wait. They return a reference for directory_release, or NULL: with ERROR_NOT_FOUND from
 * the first and ERROR_UNAUTHENTICATED from the second if there is no such sandbox. */
struct destination *directory_find(const char *sandbox_id, struct error *err);
struct destination *directory_find_signer(const Cube__FileSignature *url, struct error *err);
/* Takes NULL. */
void directory_release(struct destination *destination);

/* Waits while the route is fetched again. With `wake`, a paused sandbox that allows it is resumed.
 * One that is gone, or stays paused, is ERROR_NOT_FOUND. */
bool directory_refresh(struct destination *destination, bool wake, struct error *err);
