/* What the caller asked for. The names are those of `cubectl run`'s flags; docs/embedded.md has
 * their forms. */
#pragma once

#include <netinet/in.h>

#include "common/base/error.h"
#include "proto/node.pb-c.h"

enum {
    OPTIONS_MAX = 4096,
    OPTIONS_MOUNTS_MAX = 64,
    OPTIONS_PORTS_MAX = 256,
    OPTIONS_SECRETS_MAX = 64,
    BOX_NAME_MAX = 64,
};

struct published_port {
    struct sockaddr_in address;
    uint16_t port;
};

/* What was not given is NULL, false or 0. */
struct options {
    char *template_name, *image, *box, *backend, *user, *workdir;
    bool pull, internet;
    int64_t cpus, memory_mb, disk_mb, processes, timeout_s;
    Cube__NodeMount **mounts;
    struct published_port *ports;
    Cube__Pair **environment, **secrets;
    char **allowed;
    Cube__NetworkPlaceholder **placeholders; /* one for each secret */
    size_t mount_count, port_count, environment_count, secret_count, allowed_count;
};

/* Each text is NAME=VALUE. `options` starts zeroed, and is cleared whatever the result. */
bool options_parse(struct options *options, char *const *texts, size_t count, struct error *err);
void options_clear(struct options *options);

bool options_check_box_name(const char *name, struct error *err);
