/* Writes a tree out as files of the host, for a container that cannot mount a layer. Names come
 * from the tree, where none has a slash, and no link is followed. */
#pragma once

#include "nodelet/layer/filetree.h"

/* `folder` is empty. Owners below `id_count` are kept, counted from `first_id`; any other is an
 * error. It uses the nodes' marks. */
bool extract_tree(struct filetree *tree, const char *folder, uid_t first_id, uint32_t id_count,
                  struct error *err);
