/* What differs when a container's runtime is gVisor's runsc. Its programs then run on gVisor's
 * kernel, the sentry, which reaches the container's files through a second process, the gofer. The
 * gofer stands for the machine: it ends with the sentry, and its root is the container's. */
#pragma once

#include "common/base/json.h"
#include "nodelet/machine/machine.h"

#define GVISOR_PROGRAM "runsc"

/* Whether the runsc in PATH is new enough. Waits. */
bool gvisor_probe(struct error *err);

/* In the helper, whose current folder is the stage. Lays out what gvisor_adapt_spec names. */
bool gvisor_lay_out(const char *machine_folder, uid_t root, struct error *err);
/* Turns the configuration for crun into one for runsc. `root` is the host's id for its root. */
void gvisor_adapt_spec(json_t *spec, uid_t root);
/* Becomes runsc, which makes the container, does not start it, and writes the sentry's pid. */
bool gvisor_exec_create(const char *runtime_root, const char *id, const char *bundle,
                        const char *pid_file, struct error *err);
/* In another helper. Becomes runsc, which starts it. */
bool gvisor_exec_start(const char *runtime_root, const char *id, const char *sentry,
                       struct error *err);

/* In the nodelet, after that and once the sentry's network namespace has its link. Starts the
 * container, names the machine's process and makes its channel. Waits. */
bool gvisor_start(struct machine *machine, const char *runtime_root, pid_t sentry,
                  struct error *err);

/* The sentry's mounts are fixed when it starts. So a folder is mounted on a numbered place in the
 * gofer's view, which this names on the heap, and the agent then binds that where it belongs. */
char *gvisor_mount_place(size_t number);
/* Waits. */
bool gvisor_bind(const struct machine *machine, size_t number, const Cube__NodeMount *mount,
                 struct error *err);
