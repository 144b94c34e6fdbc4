#include "vswitch/datapath/rules.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/net/settings.h"
#include "vswitch/datapath/datapath.h"

static struct rule_key key_of(uint32_t table, struct range range)
{
    return (struct rule_key){TABLE_BITS + range.length, table, htonl(range.first)};
}

static bool put(uint32_t table, struct range range, uint8_t value, struct error *err)
{
    struct rule_key key = key_of(table, range);
    if (bpf_map_update_elem(datapath.rules, &key, &value, BPF_ANY) == 0)
        return true;
    if (errno == ENOSPC)
        return error_set(err, ERROR_UNAVAILABLE, "the node holds %d network rules already",
                         RULES_MAX);
    return error_from_errno(err, "write a network rule");
}

static void erase(uint32_t table, struct range range)
{
    struct rule_key key = key_of(table, range);
    bpf_map_delete_elem(datapath.rules, &key);
}

static uint32_t flags_of(const struct policy *policy)
{
    const Cube__NetworkPolicy *source = policy->source;
    return (policy->domain_count ? POLICY_DOMAINS : 0) |
           (source->n_rules || source->n_placeholders ? POLICY_INSPECT : 0) |
           (source->proxy || !text_empty(network_settings()->upstream) ? POLICY_RELAY_TCP : 0);
}

bool rules_add(const struct policy *policy, uint32_t *word, struct error *err)
{
    uint32_t id = datapath_next_id();
    *word = id << POLICY_ID_SHIFT | flags_of(policy);
    bool ok = true;
    for (size_t i = 0; ok && i < policy->allow_count; i++)
        ok = put(id * 2, policy->allow[i], 1, err);
    for (size_t i = 0; ok && i < policy->deny_count; i++)
        ok = put(id * 2 + 1, policy->deny[i], 1, err);
    if (!ok)
        rules_remove(policy, *word);
    return ok;
}

void rules_remove(const struct policy *policy, uint32_t word)
{
    uint32_t id = word >> POLICY_ID_SHIFT;
    for (size_t i = 0; i < policy->allow_count; i++)
        erase(id * 2, policy->allow[i]);
    for (size_t i = 0; i < policy->deny_count; i++)
        erase(id * 2 + 1, policy->deny[i]);
}

static bool boundary_has(const struct boundary *boundary, struct range range)
{
    for (size_t i = 0; i < boundary->count; i++) {
        const struct range *entry = &boundary->entries[i].range;
        if (entry->first == range.first && entry->length == range.length)
            return true;
    }
    return false;
}

bool rules_change_boundary(const struct boundary *old, const struct boundary *next,
                           struct error *err)
{
    for (uint8_t open = 0; open <= 1; open++) {
        for (size_t i = 0; i < next->count; i++) {
            if (boundary_kind_open(next->entries[i].kind) == open &&
                !put(TABLE_BOUNDARY, next->entries[i].range, open, err))
                return false;
        }
    }
    for (size_t i = 0; i < old->count; i++) {
        if (!boundary_has(next, old->entries[i].range))
            erase(TABLE_BOUNDARY, old->entries[i].range);
    }
    return true;
}

static int compare_ids(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

void rules_prune(const struct boundary *boundary)
{
    auto_free uint32_t *live = xcalloc(SLOT_COUNT, sizeof(*live));
    size_t live_count = 0;
    for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
        if (datapath.ports[slot].policy)
            live[live_count++] = datapath.ports[slot].policy >> POLICY_ID_SHIFT;
    }
    qsort(live, live_count, sizeof(*live), compare_ids);

    /* The next key is fetched before this one goes, or the walk would start again. */
    struct rule_key key, next;
    for (bool more = bpf_map_get_next_key(datapath.rules, NULL, &next) == 0; more;) {
        key = next;
        more = bpf_map_get_next_key(datapath.rules, &key, &next) == 0;
        uint32_t id = key.table / 2;
        struct range range = {ntohl(key.address), key.bits - TABLE_BITS};
        if (key.table == TABLE_BOUNDARY ? !boundary_has(boundary, range)
                                        : !bsearch(&id, live, live_count, sizeof(id), compare_ids))
            bpf_map_delete_elem(datapath.rules, &key);
    }
}
