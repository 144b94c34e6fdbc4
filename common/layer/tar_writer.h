/* Writes pax archives from files on disk, for programs that cannot link libarchive. It blocks. */
#pragma once

#include <sys/stat.h>

#include "common/base/error.h"

/* Takes the next bytes of the archive. */
typedef bool tar_sink(const void *data, size_t size, void *context, struct error *err);

struct tar_writer;

/* `id_shift` is taken off each owner and group. */
struct tar_writer *tar_writer_new(uint32_t id_shift, tar_sink *sink, void *context);
void tar_writer_free(struct tar_writer *writer);

/* Adds `name` in `folder`, of which `status` is the lstat, as `path`: its content, link target and
 * extended attributes, apart from overlayfs's own. A second name of a file becomes a hard link.
 * Sockets and devices are left out. */
bool tar_writer_add(struct tar_writer *writer, int folder, const char *name,
                    const struct stat *status, const char *path, struct error *err);
/* Adds an empty file that is not on disk. */
bool tar_writer_add_marker(struct tar_writer *writer, const char *path, struct error *err);
bool tar_writer_finish(struct tar_writer *writer, struct error *err);
