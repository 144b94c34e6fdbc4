/* A sandbox's `volumeMounts`. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "proto/sandbox.pb-c.h"

enum {
    VOLUME_MOUNTS_MAX = 16,
    VOLUME_NAME_MAX = 64
};

/* What a spec's mounts point to. */
struct volume_mounts {
    Cube__VolumeMount items[VOLUME_MOUNTS_MAX], *pointers[VOLUME_MOUNTS_MAX];
    char names[VOLUME_MOUNTS_MAX][VOLUME_NAME_MAX + sizeof("host:")];
};

bool volume_name_check(const char *name, struct error *err);

/* `list` is an array of at most VOLUME_MOUNTS_MAX items, or NULL. The spec borrows from it and from
 * `storage`. */
bool volume_mounts_parse(json_t *list, struct volume_mounts *storage, Cube__SandboxSpec *spec,
                         struct error *err);
json_t *volume_mounts_json(const Cube__SandboxSpec *spec);
