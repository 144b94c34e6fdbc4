/* Whole files and trees. All of these block: in a daemon, anything that syncs or is large belongs
 * in task_offload. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

bool file_exists(const char *path);
/* The content on the heap with a NUL after it, or NULL. `size` may be NULL. */
char *file_read(const char *path, size_t max_size, size_t *size, struct error *err);
/* Replaces `path` atomically. The new content survives a power cut once this returns true. */
bool file_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err);
/* The same without syncing, for state that a reboot makes meaningless. */
bool file_replace_volatile(const char *path, const void *data, size_t size, mode_t mode,
                           struct error *err);
/* One write to a file that exists, as /proc and cgroup files want. */
bool file_write_setting(const char *path, const char *text, struct error *err);

/* These go on after a short transfer. They return false with errno set; reading past the end of
 * the file is ENODATA. */
bool file_write_all(int fd, const void *data, size_t size);
bool file_write_at(int fd, const void *data, size_t size, uint64_t offset);
bool file_read_at(int fd, void *data, size_t size, uint64_t offset);

/* Copies bytes between two files, in the kernel where it can. Sets errno on failure. */
bool file_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t size);
/* Gives a file that never changes a second name: a hard link, or a synced copy across file
 * systems. */
bool file_link_or_copy(const char *from, const char *to, struct error *err);

/* Syncs a file, or the entries of a folder. */
bool file_sync(const char *path, struct error *err);
/* Makes the folder and any missing parent. */
bool folder_make(const char *path, mode_t mode, struct error *err);
/* Removes a file or a tree of any depth. Follows no link and enters no other file system. A
 * missing path is a success. */
bool tree_remove(const char *path, struct error *err);
/* The same for what a folder holds. */
bool folder_empty(const char *path, struct error *err);
