/* Policies and the boundary, as the eBPF programs read them. */
#pragma once

#include "vswitch/policy/policy.h"

/* Writes the policy's ranges under a new id. Storing `word` in a port then puts it in force. On
 * failure nothing is left. */
bool rules_add(const struct policy *policy, uint32_t *word, struct error *err);
/* Only once no port has that word. */
void rules_remove(const struct policy *policy, uint32_t word);

/* Moves from one boundary to another, and opens nothing on the way that neither of them opens. */
bool rules_change_boundary(const struct boundary *old, const struct boundary *next,
                           struct error *err);

/* Removes what an earlier run left and nothing uses: all but `boundary` and the ports' policies. */
void rules_prune(const struct boundary *boundary);
