/* A container's writable layer: ext4 in a sparse file, whose size is the disk limit. The container
 * reaches it only through the kernel's file operations, never as blocks. Files are stored with the
 * owners that they have inside, so a disk can move between containers. */
#pragma once

#include "common/base/error.h"

/* There is no journal and no barrier: a container does not outlive the host's kernel, and a
 * checkpoint is a copy that is synced on its own. Nor need a file be written out when it replaces
 * another. A disk that has lost part of its structure, to a full host, takes no more writes: they
 * would seem to succeed, and be out of reach later. */
#define DISK_MOUNT_OPTIONS "nobarrier,noinit_itable,noauto_da_alloc,errors=remount-ro"

/* Makes an empty disk. Waits. */
bool disk_create(const char *image, uint32_t size_mb, struct error *err);

/* Takes all of the image's room from the host now, so that no write finds it full. Blocks. */
bool disk_reserve(const char *image, struct error *err);

/* Opens a folder on the disk of a live container, or returns -1. Blocks. */
int disk_open(const char *image, int loop_number, const char *path, struct error *err);
/* Brings the image of an open disk up to date and, unless it is reserved, makes holes of its free
 * blocks. Blocks. */
bool disk_flush(const char *image, int disk, struct error *err);
/* Whether some of the disk's own structure has failed to reach the image. disk_flush cannot tell of
 * a failure that a sync inside the container has met. It may say so only once. Blocks. */
bool disk_is_damaged(int loop_number);

/* A hash of the image's data and of where that lies. Blocks. */
bool disk_checksum(const char *image, uint64_t *checksum, struct error *err);
