/* The system calls of the volume server, diod. */
#pragma once

#include "common/base/error.h"

/* Just before it is executed. It can then work on files and start threads, but make no socket,
 * pipe, process or namespace, nor anything else that the kernel counts by user id, since all
 * instances have the same ids. */
bool volume_filter_calls(struct error *err);
