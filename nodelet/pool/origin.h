/* Makes ready machines of a template. Where checkpoints carry memory, the template is booted once,
 * saved in HOME/node/booted, and restored from there ever after. */
#pragma once

#include "nodelet/backend/backend.h"
#include "nodelet/machine/launch.h"
#include "nodelet/template/template.h"

/* A template, and the backend and size of the machines to make of it. */
struct origin {
    const struct template_info *info;
    const struct backend *backend;
    struct machine_resources resources;
    bool awaited; /* a sandbox claims the machine at once, so nothing is gained by preparing for
                     that */
};

/* What `wanted`, which may be NULL, leaves at zero comes from the template. */
struct origin origin_of(const struct template_info *info, const struct backend *backend,
                        const Cube__NodeResources *wanted);
/* "ID@KEY@SIZE@BACKEND", on the heap. Machines of origins with the same name are interchangeable.
 */
char *origin_name(const struct origin *origin);
/* It points into the template. */
Cube__StoredLaunch origin_launch(const struct origin *origin);

/* A machine whose start command is running and whose ready command has succeeded. Waits. */
struct machine *origin_start(const struct origin *origin, const struct launch_watcher *watcher,
                             struct error *err);

/* Makes a machine's first command quicker, where its saved boot has not. Waits. */
void origin_warm(const struct machine *machine);

/* Removes what was saved of templates that have gone or changed, and of `forgotten` unless that is
 * NULL. Does not wait. */
void origin_collect(const char *forgotten);
