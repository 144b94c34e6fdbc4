/* Gives a sandbox its volumes, and the host folders that the operator allows. */
#pragma once

#include "nodelet/machine/machine.h"
#include "proto/volume.pb-c.h"

/* Reads [host_folders]. */
bool volume_attach_configure(struct error *err);
/* Waits. The mount lasts as long as the machine. */
bool volume_attach(struct machine *machine, const Cube__VolumeMount *mount, struct error *err);
