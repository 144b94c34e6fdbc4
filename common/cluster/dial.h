#pragma once

#include "common/base/error.h"

/* tcp_connect for HOST:PORT. A host that is a name has its addresses tried in turn. Waits. */
int dial_address(const char *address, int64_t timeout_ms, struct error *err);
