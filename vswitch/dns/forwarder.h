/* The sandboxes' name server, over UDP and TCP. A query leaves the node only if the policy allows
 * its name, and then as a new query that carries nothing else of the guest's. */
#pragma once

#include "common/base/error.h"

bool forwarder_start(struct error *err);
