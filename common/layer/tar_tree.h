/* Trees on disk as archives. Neither call follows a link below the path or enters another file
 * system. Both block. */
#pragma once

#include "common/layer/tar_writer.h"

/* Adds what `folder` holds, under `prefix` unless that is "". */
bool tar_add_content(struct tar_writer *writer, const char *folder, const char *prefix,
                     struct error *err);
/* A whole archive of the file, link or folder at `path`, which is its first member, as `name`. */
bool tar_write_tree(const char *path, const char *name, tar_sink *sink, void *context,
                    struct error *err);
