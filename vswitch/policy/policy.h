/* A sandbox's policy, parsed, and the decisions that follow from it. A policy never changes;
 * whoever keeps one across a wait holds a reference. */
#pragma once

#include "common/net/boundary.h"
#include "proto/network.pb-c.h"

struct policy {
    Cube__NetworkPolicy *source;
    struct range *allow, *deny;
    size_t allow_count, deny_count;
    char **domains;
    size_t domain_count;
    bool resolves_all; /* it does not cut the internet off, so any name may be looked up */
    unsigned references;
};

/* Copies `source`; NULL is the default policy. NULL with ERROR_INVALID for a bad entry. */
struct policy *policy_new(const Cube__NetworkPolicy *source, struct error *err);
struct policy *policy_hold(struct policy *policy);
/* Takes NULL. */
void policy_drop(struct policy *policy);

static inline void cleanup_policy(struct policy **policy)
{
    policy_drop(*policy);
}

#define auto_policy __attribute__((cleanup(cleanup_policy)))

/* Whether the sandbox may reach an address. `name` is NULL, or a name that the switch itself has
 * resolved to that address. The eBPF program makes the same decision for a NULL name. */
struct verdict policy_judge(const struct policy *policy, const struct boundary *boundary,
                            uint32_t address, const char *name);
/* Whether a query for the name may leave the node. */
struct verdict policy_judge_lookup(const struct policy *policy, const char *name);

/* The closest of the allowed domains that fits, or NULL. */
const char *policy_domain(const struct policy *policy, const char *name);
/* The closest header rule, or NULL. */
const Cube__NetworkRule *policy_rule(const struct policy *policy, const char *name);
bool policy_placeholder_fits(const Cube__NetworkPlaceholder *placeholder, const char *name);
/* Whether requests to the name get credentials, so that its TLS must be ended. */
bool policy_inspects(const struct policy *policy, const char *name);
