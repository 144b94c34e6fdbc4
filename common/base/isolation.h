/* The backends as levels of isolation. */
#pragma once

#include "common/base/error.h"

/* From 1 for the weakest; 0 for "" and for what is no backend's name. */
int isolation_level(const char *backend);
/* Takes a backend's name, or "". `what` names the setting in the error. */
bool isolation_check(const char *what, const char *backend, struct error *err);
