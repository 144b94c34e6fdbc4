#include "scheduler/member/access.h"

#include "common/base/text.h"
#include "common/cluster/peer.h"

/* By the start of the name. A handler that nodes may call must check that the caller speaks only
 * of what is its own. */
static const struct {
    const char *method;
    unsigned roles;
} rules[] = {
    {"cube.Members/", PEER_NODE | PEER_GATEWAY | PEER_PROXY},
    {"cube.NodeRegistry/", PEER_NODE},
    {"cube.Secrets/Reveal", PEER_NODE | PEER_SWITCH},
    {"cube.Routes/", PEER_PROXY},
};

unsigned access_roles(const char *method)
{
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
        if (text_after(method, rules[i].method))
            return rules[i].roles;
    return PEER_GATEWAY;
}
