/* A container's disk may be a sparse file on the host. What the kernel writes out to it while the
 * host's disk is full is lost, long after the write has returned. So an upload is refused when the
 * host has no room, and is written out before it is acknowledged. */
#pragma once

#include "common/base/error.h"

/* Takes a claim's word on the disk, and has what the start wrote written out soon. ERROR_CORRUPT if
 * the disk has already lost some of that. On the loop's thread. */
bool sparse_claim(bool is_sparse, struct error *err);

/* The rest block. */

/* Whether a file of this absolute path, which need not exist, would be on such a disk. */
bool sparse_holds(const char *path);
/* ERROR_NO_SPACE if the host's disk is all but full. */
bool sparse_check_room(struct error *err);
/* Writes out all of the disk, so that the folders above a file are as safe as the file. It does
 * not tell of all lost content: only that file's fsync does. In a task it waits instead. */
bool sparse_write_out(struct error *err);
