/* Layers and uploads, in HOME/node/cache, each under a hash of the team and of all that made it.
 *
 * Builds, templates, machines and snapshots hold a file by a hard link of their own. So a file with
 * one link is unused, and only those count towards [build] cache_size or are ever collected. */
#pragma once

#include "common/base/message.h"
#include "common/tls/digest.h"
#include "proto/template.pb-c.h"

/* A hash that starts with the team, so that no two teams share an entry. */
struct digest *cache_key_new(const char *team, const char *kind);

/* The entry (auto_message), or NULL. Its file, if it has one, is linked as `path` unless that is
 * NULL. Does not wait. */
Cube__BuildCacheEntry *cache_take(const char *key, const char *path);
/* Stores an entry with a link to `path`, which is synced already or is NULL, in place of any under
 * that key. Waits. */
bool cache_put(const char *key, Cube__BuildCacheEntry *entry, const char *path, struct error *err);

/* Drops what a crash left half made. Blocks. */
bool cache_open(struct error *err);
/* Has the least recently used entries removed soon, until the rest fit the budget. */
void cache_collect(void);
/* How far over the budget the last collection had to leave it, for uploads that await a build. */
uint64_t cache_excess(void);
