/* The OCI configuration of every container: spec.json, with the system calls of seccomp.json. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Where the helper lays out what the configuration names: "root", "agent", "users" and "boot_id".
 * The place must exist on every host, be open to the container's root, and hide nothing that the
 * runtime needs. Hiding the cgroups from it is a gain: they are the nodelet's business, and crun
 * refuses a host that mounts both versions. */
#define SPEC_STAGE "/sys/fs/cgroup"

/* `shared_size` is the mount option that limits /dev/shm: "size=256m". */
json_t *spec_make(const char *shared_size, struct error *err);

/* The two files as they are, for a container that is started with no runtime. */
json_t *spec_load(void);
const char *spec_seccomp_text(size_t *size);

/* Replaces each path that has a `*` with those of this host that match it. */
void spec_expand_paths(json_t *paths);
