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

/* A mount of the device that is attached nowhere, or -1 with errno set. Blocks. */
int loop_mount(const struct loop_device *device, const char *type, bool read_only);

/* A read-only device that all users of one erofs image share, and with it their page cache. Waits.
 */
struct loop_device *loop_share(const char *image, struct error *err);
/* The device and the cache stay for two seconds after their last user. */
void loop_unshare(struct loop_device *device);
