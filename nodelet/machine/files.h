/* How machines and checkpoints share and copy their large files. */
#pragma once

#include "common/base/error.h"

/* Gives a file that never changes a second name under HOME/node. One on another file system, or
 * of another user, is copied in once, and linked from there. Blocks. */
bool files_share(const char *source, const char *target, struct error *err);
/* Removes such copies that nothing uses. Only while nothing else is sharing. */
void files_collect(void);

/* Makes `target` a copy that keeps holes, by reflink where there is one. It is not synced. `size`
 * may be NULL; it gets the bytes that are not holes. Blocks. */
bool files_copy(const char *source, const char *target, uint64_t *size, struct error *err);

/* file_sync, on a worker. Waits. */
bool files_sync(const char *path, struct error *err);
/* tree_remove, on a worker. A failure is logged, and tried again later if that can help. Waits. */
void files_remove(const char *path);

/* Removes from a folder what a crash has left of a file_replace. None may be under way. */
void files_remove_partial(const char *folder);

/* Calls `visit`, which may wait, with each name in a folder of HOME/node, and makes the folder if
 * it is missing. What it returns false for is removed. */
bool files_sweep(const char *folder, bool (*visit)(const char *name), struct error *err);
