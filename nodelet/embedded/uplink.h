/* Gives the machine that is made next a network, through `cube-vswitch --user-mode`. */
#pragma once

#include "nodelet/embedded/options.h"

/* Does nothing unless the options ask for a network. They must stay valid. */
void uplink_offer(const struct options *options);
