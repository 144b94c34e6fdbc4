/* Carries UDP on a host that does not forward packets. */
#pragma once

#include "common/base/error.h"

bool datagram_start(struct error *err);
