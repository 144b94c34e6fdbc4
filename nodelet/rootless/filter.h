/* seccomp.json as a program for the kernel. libseccomp takes longer to compile it than a container
 * takes to start, so the result is kept in the home. */
#pragma once

#include "common/base/message.h"
#include "proto/box.pb-c.h"

/* The caller frees it. Waits. */
Cube__StoredFilter *filter_load(struct error *err);
