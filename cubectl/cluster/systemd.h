/* The package's units, which run the cluster in the default home of a host that systemd booted. */
#pragma once

#include "common/base/error.h"

#define SYSTEMD_SETTINGS "/etc/cubicle/cubicle.conf"

bool systemd_manages_home(void);
bool systemd_starts_at_boot(void);

/* Starts the daemons, now and at boot. One that fails does not fail this. */
bool systemd_start_all(struct error *err);
/* Returns once the daemon serves, or with the reason why it does not. */
bool systemd_start(const char *program, struct error *err);
/* Stops all the daemons, and keeps them from starting at boot. */
bool systemd_stop_all(struct error *err);
