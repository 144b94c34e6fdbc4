/* The one sandbox of this process: a machine of the node's kind, set up as the options ask. */
#pragma once

#include "nodelet/backend/backend.h"
#include "nodelet/embedded/box.h"
#include "nodelet/embedded/options.h"
#include "nodelet/template/template.h"

struct session {
    const struct options *options;
    struct backend backend;
    struct box box;                 /* closed if the sandbox has no name */
    struct template_info *template; /* NULL if a box holds all that is needed */
    struct machine *machine;
    bool limited; /* it has a control group */
};

/* These wait. session_end follows whatever the result. */
bool session_begin(struct session *session, const struct options *options, struct error *err);
/* With `save`, a microVM's box takes its files. Everything is ended even if that fails. */
bool session_end(struct session *session, bool save, struct error *err);
