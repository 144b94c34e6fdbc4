/* Makes built-in templates on first use, with guest/templates/build. */
#pragma once

#include "nodelet/template/template.h"

/* As template_open, but begins to make a built-in that is missing, and waits a moment. If that is
 * not enough, builtin_is_being_made(err) holds and the message has the step that it is at. */
struct template_info *maker_open(const char *id, struct error *err);
