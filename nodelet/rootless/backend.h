/* Containers for one who may mount neither erofs nor a loop device. They have the walls of the
 * node's containers (nodelet/container/spec.json and seccomp.json) and its agent, but their root is
 * an overlay of folders, and no runtime comes between: crun alone takes longer than all the rest.
 * They do not outlive the process that started them, and have no checkpoints.
 * Starting one makes the home the current folder. */
#pragma once

#include "nodelet/backend/backend.h"

/* What a machine of this backend starts from. The source has one layer, which is a folder. */
struct rootless_source {
    struct machine_source source;
    /* A folder in which its changes are kept, or NULL to drop them. If the machine has a disk_mb,
     * they are held in memory, up to that. */
    const char *changes;
};

extern const struct backend backend_rootless;

/* Our id for such a container's root. */
uid_t rootless_root_id(void);
