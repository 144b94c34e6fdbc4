/* What can be done to a sandbox. proto/node.proto has the promise that each makes. All wait, and
 * those that take a sandbox need it held. */
#pragma once

#include "nodelet/sandbox/sandbox.h"

/* Returns it held. One of that id that exists is returned as it is. */
struct sandbox *lifecycle_create(const Cube__NodeSandboxSpec *spec, struct error *err);
void lifecycle_kill(const char *id);

bool lifecycle_pause(struct sandbox *sandbox, const Cube__NodePauseRequest *asked,
                     struct error *err);
bool lifecycle_resume(struct sandbox *sandbox, struct error *err);
bool lifecycle_set_network(struct sandbox *sandbox, const Cube__NetworkPolicy *policy,
                           struct error *err);

/* These need it running. The caller frees the messages. */
Cube__StoredCheckpoint *lifecycle_checkpoint(struct sandbox *sandbox, const char *checkpoint_id,
                                             bool files_only, struct error *err);
bool lifecycle_rollback(struct sandbox *sandbox, const char *checkpoint_id, struct error *err);
Cube__NodeDiff *lifecycle_diff(struct sandbox *sandbox, const char *checkpoint_id,
                               struct error *err);
