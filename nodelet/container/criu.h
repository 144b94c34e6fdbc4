/* A container's memory and processes, saved and restored by CRIU where that works. A checkpoint
 * that has them holds CRIU's images, the agent and the boot id that they ran with, and the record
 * "processes", which lists all of those. Functions that take an error wait, unless they block. */
#pragma once

#include "nodelet/machine/machine.h"

/* Finds out whether CRIU works on this host, and logs that. Until then it does not. */
bool criu_setup(struct error *err);

/* Before a container starts from files. Only one that was prepared can be saved. Blocks. */
bool criu_prepare(const struct machine *machine, struct error *err);
/* Undoes that, for a container which gets something that CRIU cannot restore. */
void criu_forgo(const struct machine *machine);
bool criu_is_prepared(const struct machine *machine);

/* Saves the processes into `folder`. They may be left frozen, and are if this succeeds. */
bool criu_dump(const struct machine *machine, const char *folder, struct error *err);
/* Waits until no dump that an earlier nodelet began is stopping the container. */
void criu_await_dump(const struct machine *machine);
/* Syncs what criu_dump wrote and records it. Adds its size to `size`. */
bool criu_seal(const struct machine *machine, const char *folder, uint64_t *size,
               struct error *err);
/* Leaves a checkpoint with its files only. */
void criu_discard(const char *folder);

bool criu_is_in(const char *checkpoint);
/* Checks a checkpoint's processes, and gives them to a machine for its helper to restore. Blocks.
 */
bool criu_lay_out(const struct machine *machine, const char *checkpoint, struct error *err);
/* Gives the container its link when the restoring helper asks on `socket`. It is no failure if the
 * helper ends instead. */
bool criu_connect(const struct machine *machine, int socket, struct error *err);
