/* How clients write a snapshot: [TEAM/]NAME[:TAG], where NAME may also be its id. */
#pragma once

#include "common/base/error.h"

enum {
    CHECKPOINT_PART_MAX = 128
};

struct checkpoint_name {
    char base[CHECKPOINT_PART_MAX + 1];
    /* "NAME:TAG", as it is stored; the tag is "default" unless one was given. */
    char full[2 * CHECKPOINT_PART_MAX + 2];
    bool tagged; /* a tag other than "default" was given */
};

/* Names are folded to lower case. ERROR_INVALID for a malformed one, or another team's. */
bool checkpoint_name_parse(const char *team, const char *text, struct checkpoint_name *name,
                           struct error *err);
