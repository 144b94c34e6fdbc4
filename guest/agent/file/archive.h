/* Trees that enter and leave the sandbox as tar archives. All of it blocks. */
#pragma once

#include "common/layer/tar_tree.h"
#include "guest/agent/system/account.h"

/* A file under its last name, or what a folder holds. Follows a link at `path`, and none below. */
bool archive_export(const char *path, tar_sink *sink, void *context, struct error *err);

/* Gives `sink` a whole archive. */
typedef bool archive_source(tar_sink *sink, void *sink_context, void *context, struct error *err);

/* Unpacks into `directory`, made if it is missing. Folders that exist stay as they are; anything
 * else in a member's way is replaced. `owner` may be NULL, to keep the archive's. */
bool archive_extract(const char *directory, const struct account *owner, archive_source *source,
                     void *context, struct error *err);

/* What rename does, where that cannot: copies the file or tree, and then removes the original. */
bool archive_move(const char *source, const char *destination, struct error *err);
