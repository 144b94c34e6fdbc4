/* Work on a volume's files for the API. A sandbox may be changing the same tree, so every path is
 * resolved by the kernel with the volume as its root, and no link leads out. All of it blocks. */
#pragma once

#include "common/base/error.h"
#include "proto/volume.pb-c.h"

enum {
    VOLUME_ENTRIES_MAX = 100000
};

struct volume_job {
    const Cube__VolumeOperation *operation;
    int root, scratch; /* folders */
    int file;          /* of a READ or WRITE once it has begun; the caller closes it */
    Cube__VolumeResult *result;
    size_t result_size;
};

/* Does the whole of most operations, and opens the file of a READ or WRITE. `job` is a struct
 * volume_job, whose result gets the entries. */
bool volume_files_begin(void *job, struct error *err);
/* Puts the file of a WRITE in its place, durably and all at once. */
bool volume_files_commit(void *job, struct error *err);
