/* What sandboxes hold, summed for each team and each node as their records change. */
#pragma once

#include "proto/control.pb-c.h"

struct usage {
    int64_t sandboxes, cpus, memory_mib; /* of those that run, or are about to */
    int64_t paused, paused_bytes;
    int64_t disk_mib; /* of those that run */
    int64_t starting; /* creates that no node has answered yet */
};

/* What one sandbox holds while it runs. */
struct usage usage_of_spec(const Cube__SandboxSpec *spec);
struct usage usage_of_team(const char *team);
struct usage usage_of_node(const char *node);

/* One sandbox goes from holding `before` to holding `after`. */
void usage_change(const char *team, const char *node, const struct usage *before,
                  const struct usage *after);

Cube__Usage usage_message(struct usage usage);
