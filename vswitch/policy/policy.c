#include "vswitch/policy/policy.h"

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"

static bool add_ranges(char *const *texts, size_t count, struct range **ranges, size_t *range_count,
                       struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct range range;
        if (range_parse(texts[i], &range))
            array_append(*ranges, *range_count, range);
        else if (!range_is_ipv6(texts[i])) /* no IPv6 passes, whatever a rule says */
            return error_set(err, ERROR_INVALID, "'%s' is not an address or range", texts[i]);
    }
    return true;
}

static bool parse(struct policy *policy, struct error *err)
{
    const Cube__NetworkPolicy *source = policy->source;
    for (size_t i = 0; i < source->n_allow; i++) {
        char pattern[DOMAIN_SIZE];
        if (domain_parse_pattern(source->allow[i], pattern))
            array_append(policy->domains, policy->domain_count, xstrdup(pattern));
        else if (!add_ranges(&source->allow[i], 1, &policy->allow, &policy->allow_count, err))
            return false;
    }
    if (policy->domain_count > 0 && !add_ranges(source->dns_servers, source->n_dns_servers,
                                                &policy->allow, &policy->allow_count, err))
        return false;
    if (!add_ranges(source->deny, source->n_deny, &policy->deny, &policy->deny_count, err))
        return false;
    if (source->no_internet)
        array_append(policy->deny, policy->deny_count, ((struct range){0, 0}));
    policy->resolves_all = !ranges_cover_all(policy->deny, policy->deny_count) ||
                           ranges_cover_all(policy->allow, policy->allow_count);
    return true;
}

struct policy *policy_new(const Cube__NetworkPolicy *source, struct error *err)
{
    const Cube__NetworkPolicy empty = CUBE__NETWORK_POLICY__INIT;
    struct policy *policy = xnew(struct policy);
    policy->references = 1;
    policy->source = message_copy(source ? source : &empty);
    if (parse(policy, err))
        return policy;
    policy_drop(policy);
    return NULL;
}

struct policy *policy_hold(struct policy *policy)
{
    policy->references++;
    return policy;
}

void policy_drop(struct policy *policy)
{
    if (!policy || --policy->references > 0)
        return;
    for (size_t i = 0; i < policy->domain_count; i++)
        free(policy->domains[i]);
    free(policy->domains);
    free(policy->allow);
    free(policy->deny);
    message_free(policy->source);
    free(policy);
}

static const char *closest_pattern(char *const *patterns, size_t count, const char *name)
{
    const char *found = NULL;
    size_t best = 0;
    for (size_t i = 0; i < count; i++) {
        size_t fit = domain_match(patterns[i], name);
        if (fit > best) {
            best = fit;
            found = patterns[i];
        }
    }
    return found;
}

const char *policy_domain(const struct policy *policy, const char *name)
{
    return closest_pattern(policy->domains, policy->domain_count, name);
}

static struct verdict verdict_of(bool allowed, const char *list, const char *entry)
{
    struct verdict verdict = {.allowed = allowed};
    text_format(verdict.rule, sizeof(verdict.rule), "%s%s", list, entry);
    return verdict;
}

static struct verdict denied_by(const struct policy *policy, struct range range)
{
    char text[RANGE_TEXT_SIZE];
    if (range.length == 0 && policy->source->no_internet)
        return verdict_of(false, "allow_internet_access ", "false");
    return verdict_of(false, "denyOut ", range_format(range, text));
}

struct verdict policy_judge(const struct policy *policy, const struct boundary *boundary,
                            uint32_t address, const char *name)
{
    struct verdict outer = boundary_judge(boundary, address);
    if (!outer.allowed)
        return outer;
    const char *domain = name ? policy_domain(policy, name) : NULL;
    if (domain)
        return verdict_of(true, "allowOut ", domain);
    char text[RANGE_TEXT_SIZE];
    const struct range *range = ranges_find(policy->allow, policy->allow_count, address);
    if (range)
        return verdict_of(true, "allowOut ", range_format(*range, text));
    range = ranges_find(policy->deny, policy->deny_count, address);
    return range ? denied_by(policy, *range) : outer;
}

struct verdict policy_judge_lookup(const struct policy *policy, const char *name)
{
    const char *domain = policy_domain(policy, name);
    if (domain)
        return verdict_of(true, "allowOut ", domain);
    if (policy->resolves_all)
        return verdict_of(true, "default", "");
    return denied_by(policy, (struct range){0, 0});
}

const Cube__NetworkRule *policy_rule(const struct policy *policy, const char *name)
{
    const Cube__NetworkRule *found = NULL;
    size_t best = 0;
    for (size_t i = 0; i < policy->source->n_rules; i++) {
        size_t fit = domain_match(policy->source->rules[i]->domain, name);
        if (fit > best) {
            best = fit;
            found = policy->source->rules[i];
        }
    }
    return found;
}

bool policy_placeholder_fits(const Cube__NetworkPlaceholder *placeholder, const char *name)
{
    return closest_pattern(placeholder->domains, placeholder->n_domains, name) != NULL;
}

bool policy_inspects(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->source->n_placeholders; i++) {
        if (policy_placeholder_fits(policy->source->placeholders[i], name))
            return true;
    }
    const Cube__NetworkRule *rule = policy_rule(policy, name);
    return rule && rule->n_headers > 0;
}
