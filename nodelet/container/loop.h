/* Loop devices that the kernel takes back by itself once nothing has them open or mounted, so that
 * none is left however the nodelet ends. */
#pragma once

#include "common/base/error.h"

struct loop_device {
    int fd;
    int number; /* /dev/loopNUMBER; no other live device of the host has it */
};

/* Blocks. */
bool loop_attach(struct loop_device *device, const char *image, bool read_only, struct error *err);
/* Opens the device of that number, provided that it still serves `image`. Blocks. */
bool loop_reopen(struct loop_device *device, int number, const char *image, struct error *err);

/* A read-only device that all users of one file share, and with it their page cache. These two are
 * for tasks, and wait. */
struct loop_device *loop_share(const char *image, struct error *err);
void loop_unshare(struct loop_device *device);
