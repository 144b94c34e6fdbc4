/* The first process of a container that has no runtime, from its new namespaces until it is the
 * agent. It does what an OCI runtime does with spec.json. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/base/json.h"

struct init_plan {
    const json_t *spec;
    ProtobufCBinaryData filter;
    uint32_t memory_mb;
    int listener, console; /* above 3 */
};

/* The steps, in order. The first needs the user namespace to have its ids. */
bool init_become_root(struct error *err);
/* The process must be in its control group, and in every namespace but that of mounts. */
bool init_apply_settings(const json_t *spec, struct error *err);
/* Now in that too, with SPEC_STAGE laid out. Returns only if it fails. */
bool init_become_agent(const struct init_plan *plan, struct error *err);
