/* Where the one-machine cluster of this home listens, from `up` until `down`. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Settles the addresses and the backend, records them, and puts them in the environment for the
 * daemons. Each comes from the first of: its variable, the argument (0 or NULL if not given), the
 * argument of an earlier `up`, the config file, the default. */
bool local_settle(int64_t port, const char *backend, struct error *err);
void local_forget(void);

/* One of the addresses, as the cluster that is up has it or else as `up` would. A heap string. */
char *local_setting(const char *section, const char *key);

/* The variables that point the SDKs at the cluster, as an object; NULL if it is not up. */
json_t *local_environment(struct error *err);
