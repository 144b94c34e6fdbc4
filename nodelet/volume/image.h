/* A volume on this node is ext4 in a sparse file, whose size is its limit: HOME/node/volumes/ID.
 * Only the host's kernel writes those blocks; sandboxes reach it as files. It is mounted here while
 * it is being worked on, and a sandbox that has it keeps the same file system alive by a mount of
 * its own. Everything here waits. */
#pragma once

#include "common/loop/task.h"

/* The file of its folder that names its loop device, and means nothing on another node. */
#define VOLUME_LOOP_FILE "loop"

struct volume_image {
    char *id;
    char *content; /* the folder that users see */
    char *scratch; /* on the same file system, and out of their sight */
    struct task_mutex lock;
    unsigned users, references;
    bool mounted;
};

bool volume_image_create(const char *id, uint32_t size_mib, struct error *err);
bool volume_image_delete(const char *id, struct error *err);

/* Mounts it until it is closed. */
struct volume_image *volume_image_open(const char *id, struct error *err);
void volume_image_close(struct volume_image **image);

#define auto_volume_image auto_cleanup(volume_image_close)

/* Waits until nothing has it mounted, so that its image can be copied. It is then leaving, and no
 * client may open it, until it is deleted or the scheduler sends one here again. */
bool volume_image_retire(const char *id, struct error *err);
bool volume_image_is_leaving(const char *id);
void volume_image_stay(const char *id);

/* Drops the mounts that an earlier nodelet left. Blocks. */
void volume_images_unmount(void);
