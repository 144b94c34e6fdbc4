/* Published ports. As on a node, a connection goes through the agent, so it needs no network and
 * reaches a server that is bound to loopback. */
#pragma once

#include "nodelet/embedded/options.h"

enum {
    PUBLISH_CONNECTIONS_MAX = 256
};

/* Listens on the host's side of each, so that a port that is taken fails the start. */
bool publish_listen(const struct options *options, struct error *err);
/* From now on joins connections to the sandbox behind that channel. */
void publish_serve(const char *channel);
