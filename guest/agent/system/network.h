/* The sandbox's interfaces. */
#pragma once

#include "common/base/error.h"
#include "proto/agent.pb-c.h"

bool network_start_loopback(struct error *err);
/* Gives eth0 its address and default route. Does nothing if it was last given the same. */
bool network_configure(const Cube__AgentNetwork *network, struct error *err);
