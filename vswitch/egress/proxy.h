/* The egress proxy: serves the TCP connections that the eBPF program turns to the daemon. */
#pragma once

#include "common/base/error.h"

bool proxy_start(struct error *err);
