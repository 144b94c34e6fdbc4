/* Turns a machine whose agent answers into one that is ready for a user. */
#pragma once

#include "common/channel/channel.h"
#include "nodelet/machine/machine.h"
#include "proto/node_store.pb-c.h"

/* Gives the agent the launch's environment and defaults, the time, new randomness and the network's
 * settings; and, unless `spec` is NULL, a sandbox's identity and token. Waits. */
bool launch_claim(const struct machine *machine, const Cube__StoredLaunch *launch,
                  const Cube__NodeSandboxSpec *spec, struct error *err);
/* The same with a claim of the caller's making. */
bool launch_send_claim(const struct machine *machine, const Cube__AgentClaim *claim,
                       struct error *err);

bool launch_has_commands(const Cube__StoredLaunch *launch);

struct launch_watcher {
    channel_sink *output; /* optional: gets what both commands print */
    void *context;
    int64_t timeout_ms; /* zero: the limit for a create */
};

/* Starts the start command, which goes on running, and repeats the ready command until it succeeds.
 * The error has their last output. `watcher` may be NULL. Waits. */
bool launch_run(const struct machine *machine, const Cube__StoredLaunch *launch,
                const struct launch_watcher *watcher, struct error *err);

/* A copy of the launch with these variables added, in place of any of the same names. */
Cube__StoredLaunch *launch_with_environment(const Cube__StoredLaunch *launch,
                                            Cube__Pair *const *variables, size_t count);
