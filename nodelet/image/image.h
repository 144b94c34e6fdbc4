/* Reads container images. All the layers of one become a single tree, so links and whiteouts that
 * reach across layers mean what they do to umoci or Docker. Both calls block. */
#pragma once

#include "common/base/json.h"
#include "nodelet/layer/unpack.h"

#define IMAGE_ARCHITECTURE "amd64"

/* `settings` becomes the image's "config" object, with Env, User and WorkingDir, or NULL. */

/* From a folder that image_pull filled. */
bool image_read_pulled(struct filetree *tree, const char *folder, json_t **settings,
                       struct error *err);
/* From a tar of an OCI layout, or one that `docker save` made. Every digest is checked. `scratch`
 * is a folder to work in. */
bool image_read_archive(struct filetree *tree, const struct extent *archive, const char *scratch,
                        json_t **settings, struct error *err);
