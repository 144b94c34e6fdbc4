/* The names of templates, and the builds that they stand for.
 *
 * A reference is "[TEAM/]NAME[:TAG]", where NAME may be a template's id and TAG a build's. With no
 * tag it means "default". A bare name is the team's own template, else a built-in. Another team's
 * template is found only if it is public. */
#pragma once

#include "common/rpc/server.h"
#include "common/template/builtin.h"

enum {
    CATALOGUE_ID_SIZE = TEMPLATE_NAME_MAX + 1
};

struct catalogue_entry {
    char template_id[CATALOGUE_ID_SIZE];
    /* What a node knows it by. For a built-in, this and the id are its name. */
    char build_id[CATALOGUE_ID_SIZE];
    char alias[CATALOGUE_ID_SIZE];
    /* The only one that it runs on, or "". */
    char backend[CATALOGUE_ID_SIZE];
    uint32_t cpus, memory_mb, disk_mb;
};

bool catalogue_start(struct rpc_server *server, struct error *err);

/* Finds what to start a sandbox from, and counts the use. Does not wait. The build stays on its
 * nodes for as long as a sandbox's record names it. ERROR_NOT_FOUND if there is none. */
bool catalogue_resolve(const char *team, const char *reference, struct catalogue_entry *entry,
                       struct error *err);

/* Whether this name, which has no tag, means a template to this team, even one with no build. */
bool catalogue_has_name(const char *team, const char *name);
