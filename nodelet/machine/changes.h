/* What a machine's writable layer holds, on either backend. Both calls wait. */
#pragma once

#include "nodelet/machine/machine.h"
#include "proto/agent.pb-c.h"

/* The caller frees the result (auto_message). */
Cube__AgentChanges *machine_list_changes(const struct machine *machine, struct error *err);

/* Writes the layer to the file `fd` as an OCI archive with whiteouts. More than `max_size` bytes is
 * ERROR_TOO_LARGE. The time-out is for the whole. */
bool machine_export_changes(const struct machine *machine, int fd, uint64_t max_size,
                            int64_t timeout_ms, struct error *err);
