#pragma once

#include <stdbool.h>

/* Brings up an interface of the network namespace that the socket `fd` was made in. Sets errno. */
bool interface_raise(int fd, const char *name);
