/* The first process of a rootless container, from its new namespaces until it is the agent. It does
 * what an OCI runtime does with nodelet/container/spec.json. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "common/base/json.h"

struct init_plan {
    const json_t *spec;
    ProtobufCBinaryData filter;
    /* Root's rights on the host end at the new user namespace, so the agent comes as a detached
     * mount, and the overlay's folders are named from the current one. With a disk_mb the last two
     * are not used. */
    int agent;
    const char *lower, *upper, *work;
    bool durable; /* syncing a file is to mean something */
    uint32_t disk_mb, memory_mb;
    int listener, console; /* above 3 */
    /* Brings one byte once the process has its ids, and takes a struct error if it fails. */
    int parent;
};

_Noreturn void init_main(const struct init_plan *plan);
