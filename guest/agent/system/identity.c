#include "guest/agent/system/identity.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

static struct {
    char *token, *user, *directory;
    struct environment environment;
} identity;

static void replace_unless_empty(char **field, const char *value)
{
    if (text_empty(value))
        return;
    free(*field);
    *field = xstrdup(value);
}

bool identity_update(const Cube__AgentClaim *claim, struct error *err)
{
    auto_environment struct environment added = {0};
    for (size_t i = 0; i < claim->n_environment; i++)
        if (!environment_set(&added, claim->environment[i]->key, claim->environment[i]->value, err))
            return false;
    if (!text_empty(claim->sandbox_id))
        environment_set(&added, "E2B_SANDBOX_ID", claim->sandbox_id, NULL);

    environment_add(&identity.environment, &added);
    identity_suggest("E2B_SANDBOX", "true");
    replace_unless_empty(&identity.token, claim->access_token);
    replace_unless_empty(&identity.user, claim->default_user);
    replace_unless_empty(&identity.directory, claim->default_directory);
    return true;
}

void identity_suggest(const char *name, const char *value)
{
    if (!environment_get(&identity.environment, name))
        environment_set(&identity.environment, name, value, NULL);
}

const char *identity_token(void)
{
    return identity.token ? identity.token : "";
}

const char *identity_directory(void)
{
    return identity.directory ? identity.directory : "";
}

const struct environment *identity_environment(void)
{
    return &identity.environment;
}

json_t *identity_environment_json(void)
{
    json_t *object = json_object();
    for (size_t i = 0; i < identity.environment.count; i++) {
        const char *entry = identity.environment.entries[i];
        size_t length = strcspn(entry, "=");
        auto_free char *name = text_to_utf8(entry, length);
        json_object_set_new(object, name, json_text(entry + length + 1));
    }
    return object;
}

bool identity_account(const char *user, struct account *account, struct error *err)
{
    if (text_empty(user))
        user = identity.user ? identity.user : "root";
    return account_find(user, account, err);
}
