#pragma once

#include "common/net/domain.h"

/* A decision, with the rule that made it as a user should read it. */
struct verdict {
    bool allowed;
    char rule[DOMAIN_SIZE + 64];
};
