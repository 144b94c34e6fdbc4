/* Where machines get their links: from the node's switch, or from a user-mode one. Until a provider
 * is named they get none. network.h says what each operation does. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct network_provider {
    bool (*add_tap)(const char *machine_id, int *fd, struct error *err);
    bool (*add_veth)(const char *machine_id, pid_t pid, struct error *err);
    void (*release)(const char *machine_id); /* optional */
    /* The PEM that guests are to trust, or ""; NULL while there is no switch. */
    const char *(*authority)(void);
};

void network_provide(const struct network_provider *provider);
