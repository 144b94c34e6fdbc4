/* What a sandbox changed, read from the upper folder of its overlayfs. The overlay must have been
 * mounted with redirect_dir=off,metacopy=off. No link is followed and no other file system is
 * entered, so the folder may be one that a sandbox is still writing to. Both calls block. */
#pragma once

#include "common/layer/tar_writer.h"
#include "proto/agent.pb-c.h"

enum {
    LAYER_CHANGES_MAX = 200000
};

/* Writes a whole OCI layer archive, with whiteouts. `id_shift` is taken off each owner and group:
 * the host's id of the sandbox's root. */
bool layer_export(int upper, uint32_t id_shift, tar_sink *sink, void *context, struct error *err);

/* The caller frees the result (auto_message). NULL with ERROR_TOO_LARGE past LAYER_CHANGES_MAX. */
Cube__AgentChanges *layer_list(int upper, struct error *err);
