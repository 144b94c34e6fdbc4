#include "scheduler/network/prepare.h"

#include "common/base/alloc.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/net/domain.h"
#include "common/net/placeholder.h"
#include "scheduler/secret/secret.h"
#include "scheduler/secret/vault.h"

enum {
    PLACEHOLDERS_MAX = 64
};

static Cube__Secret *find_referred(const char *team, const char *name, struct error *err)
{
    Cube__Secret *secret = secret_find(team, name, err);
    /* To an SDK, 404 would mean that the sandbox or its template is missing. */
    if (!secret && err->code == ERROR_NOT_FOUND)
        err->code = ERROR_INVALID;
    return secret;
}

/* A text that refers to secrets is no secret itself, and stays readable. */
static bool protect(const char *team, Cube__NetworkText *text, struct error *err)
{
    if (!text || text_empty(text->text))
        return true;
    char name[SECRET_NAME_SIZE];
    const char *rest = text->text;
    while (placeholder_next(&rest, name)) {
        auto_message Cube__Secret *secret = find_referred(team, name, err);
        if (!secret)
            return false;
    }
    if (rest == text->text) {
        text->sealed = vault_seal(team, text->text);
        text->text[0] = '\0';
    }
    return true;
}

static bool prepare_rule(const char *team, Cube__NetworkRule *rule, struct error *err)
{
    for (size_t i = 0; i < rule->n_headers; i++) {
        if (!rule->headers[i]->value)
            return error_set(err, ERROR_INVALID, "a rule's header has no value");
        if (!protect(team, rule->headers[i]->value, err))
            return false;
    }
    struct table names = {0};
    char name[SECRET_NAME_SIZE];
    for (size_t i = 0; i < rule->n_headers; i++) {
        for (const char *rest = rule->headers[i]->value->text; placeholder_next(&rest, name);)
            table_put(&names, name, rule);
    }
    size_t count = names.count;
    table_clear(&names, NULL);
    return count <= SECRETS_PER_REQUEST ||
           error_set(err, ERROR_INVALID, "the rule for %s names more than %d secrets", rule->domain,
                     SECRETS_PER_REQUEST);
}

static bool read_hosts(const Cube__Secret *secret, Cube__NetworkPlaceholder *placeholder,
                       struct error *err)
{
    for (size_t i = 0; i < secret->n_metadata; i++) {
        if (!text_equal(secret->metadata[i]->key, "hosts"))
            continue;
        for (char *rest = secret->metadata[i]->value, *item; (item = strsep(&rest, ","));) {
            char pattern[DOMAIN_SIZE];
            item = text_trim(item);
            if (!domain_parse_pattern(item, pattern))
                return error_set(err, ERROR_INVALID, "hosts of secret %s: \"%s\" is not a domain",
                                 secret->name, item);
            array_append(placeholder->domains, placeholder->n_domains, xstrdup(pattern));
        }
    }
    return placeholder->n_domains > 0 ||
           error_set(err, ERROR_INVALID,
                     "secret %s is in envVars, but its metadata has no \"hosts\" to send it to",
                     secret->name);
}

static bool grant(const char *team, const char *name, Cube__NetworkPolicy *policy,
                  struct error *err)
{
    for (size_t i = 0; i < policy->n_placeholders; i++) {
        if (text_equal(policy->placeholders[i]->secret, name))
            return true;
    }
    if (policy->n_placeholders >= PLACEHOLDERS_MAX)
        return error_set(err, ERROR_INVALID, "envVars refers to more than %d secrets",
                         PLACEHOLDERS_MAX);
    Cube__NetworkPlaceholder *placeholder = xnew(Cube__NetworkPlaceholder);
    cube__network_placeholder__init(placeholder);
    placeholder->secret = xstrdup(name);
    array_append(policy->placeholders, policy->n_placeholders, placeholder);
    auto_message Cube__Secret *secret = find_referred(team, name, err);
    return secret && read_hosts(secret, placeholder, err);
}

Cube__NetworkPolicy *network_prepare(const char *team, const Cube__NetworkPolicy *policy,
                                     Cube__Pair *const *env, size_t env_count, struct error *err)
{
    const Cube__NetworkPolicy empty = CUBE__NETWORK_POLICY__INIT;
    auto_message Cube__NetworkPolicy *prepared = message_copy(policy ? policy : &empty);
    if (prepared->proxy && !protect(team, prepared->proxy->password, err))
        return NULL;
    for (size_t i = 0; i < prepared->n_rules; i++) {
        if (!prepare_rule(team, prepared->rules[i], err))
            return NULL;
    }
    for (size_t i = 0; i < env_count; i++) {
        char name[SECRET_NAME_SIZE];
        for (const char *rest = env[i]->value; placeholder_next(&rest, name);) {
            if (!grant(team, name, prepared, err))
                return NULL;
        }
    }
    return take_pointer(&prepared);
}

bool network_prepare_spec(Cube__SandboxSpec *spec, struct error *err)
{
    auto_message Cube__NetworkPolicy *given = spec->network;
    spec->network = network_prepare(spec->team, given, spec->env, spec->n_env, err);
    return spec->network != NULL;
}
