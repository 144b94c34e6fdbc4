/* The namespaces that hold all of one sandbox. cube-box is the first process of a pid namespace, so
 * however it ends, the kernel ends the VMM or the container, the switch and the volume servers. For
 * anyone but root they are inside the user namespace of common/base/rootless.h. */
#pragma once

#include "common/base/error.h"

/* Call it before there is any thread or loop. On success it returns in a new process, while the
 * caller's waits for that and exits. The error says what the host lacks and how to mend that. */
bool enclosure_enter(struct error *err);
