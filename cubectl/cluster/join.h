/* This machine's side of a cluster of several. All need cluster_settings_load first. */
#pragma once

#include "common/base/error.h"

/* Whether the daemons could listen if other machines were told this address. */
bool join_check_address(const char *address, struct error *err);

/* Trades the token for an identity in each of its roles, and records them in the home, in place of
 * any earlier ones. `name` and `address` may be NULL. */
bool join_cluster(const char *token, const char *name, const char *address, struct error *err);

/* On a joined machine whose daemons run: waits until the scheduler answers and, if this is a node,
 * can call it. */
bool join_await_scheduler(struct error *err);
