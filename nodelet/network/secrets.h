/* On a joined machine the switch asks the nodelet for its sandboxes' secrets, at
 * HOME/run/secrets.sock, and the nodelet asks the scheduler. Nothing else is served there. */
#pragma once

#include "common/base/error.h"

/* After member_start. It does nothing on the control machine. */
bool secrets_serve(struct error *err);
