/* What a microVM needs when it boots rather than being restored. All but the last wait. */
#pragma once

#include "common/base/error.h"

/* Whether the kernel and the programs are there; the error says how to get them. */
bool boot_probe(struct error *err);

/* These two take a machine's folder, and return a descriptor, or -1. */
int boot_open_kernel(const char *folder, struct error *err);
/* An archive with the agent as /init. */
int boot_make_initrd(const char *folder, struct error *err);

/* Makes layer `id` in `folder`: a disk that holds an empty ext4. */
bool boot_make_disk(const char *folder, uint64_t id, uint32_t size_mb, struct error *err);

/* On the heap. */
char *boot_command_line(size_t image_count);
