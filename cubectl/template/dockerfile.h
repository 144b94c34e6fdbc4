/* Turns a Dockerfile into the body of the API call that starts a build. Variables inside a stage
 * are left for the node to expand, since only it knows the image's. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

enum {
    DOCKERFILE_MAX = 512 << 10
};

struct dockerfile_options {
    const json_t *arguments; /* --build-arg, as an object; may be NULL */
    const char *target;      /* the stage to stop at, or NULL */
    /* Optional. Told of what is accepted and has no effect on a sandbox. */
    void (*warn)(const char *message);
};

/* An object with "stages", and perhaps "startCmd" and "readyCmd"; or NULL, with the line at fault.
 * Steps that copy from the context still lack their "filesHash". */
json_t *dockerfile_translate(const char *text, size_t size,
                             const struct dockerfile_options *options, struct error *err);
