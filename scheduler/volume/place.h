/* Which node has a volume. That changes only under the volume's claim. */
#pragma once

#include "proto/sandbox.pb-c.h"
#include "scheduler/shared/claim.h"

/* Waits for any move or deletion. */
struct claim *volume_claim(const char *id);
/* For the holder of the claim. While it is set, no sandbox is created with the volume. */
void volume_set_moving(const char *id, bool is_moving);
bool volume_is_moving(const char *id);
/* Waits for the moves of the volumes that a new sandbox names. */
void volume_await_mounts(const Cube__SandboxSpec *spec);

bool volume_any_on(const char *node);

/* These give a node's id on the heap, or NULL. */
char *volume_node(const char *id);
/* Of the volumes that a sandbox mounts, which are always together. */
char *volume_node_of_mounts(const Cube__SandboxSpec *spec);
/* The node with most of the team's volumes, leaving out `besides`. */
char *volume_node_of_team(const char *team, const char *besides);
/* For a new one: beside the team's others if that can be, so that a sandbox can mount any of them.
 */
const char *volume_choose_node(const char *team, struct error *err);

/* For a sandbox that is about to be created: ERROR_UNAVAILABLE if a volume is leaving the node. */
bool volume_check_mounts(const Cube__SandboxSpec *spec, const char *node, struct error *err);
