#include "scheduler/secret/grant.h"

#include "common/base/text.h"
#include "common/net/placeholder.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/record.h"

static bool mentions(const Cube__NetworkText *text, const char *wanted)
{
    char name[SECRET_NAME_SIZE];
    for (const char *rest = text ? text->text : ""; placeholder_next(&rest, name);)
        if (text_equal(name, wanted))
            return true;
    return false;
}

static bool refers_to(const Cube__NetworkPolicy *policy, const char *name)
{
    for (size_t i = 0; i < policy->n_placeholders; i++)
        if (text_equal(policy->placeholders[i]->secret, name))
            return true;
    for (size_t i = 0; i < policy->n_rules; i++)
        for (size_t j = 0; j < policy->rules[i]->n_headers; j++)
            if (mentions(policy->rules[i]->headers[j]->value, name))
                return true;
    return policy->proxy && mentions(policy->proxy->password, name);
}

bool grant_covers(const Cube__NetworkPolicy *policy, const char *text)
{
    char name[SECRET_NAME_SIZE];
    while (placeholder_next(&text, name))
        if (!policy || !refers_to(policy, name))
            return false;
    return true;
}

static bool runs_there(const struct peer *caller, const char *node)
{
    return caller->role == PEER_LOCAL ? node_is_local(node) : peer_speaks_for(caller, node, NULL);
}

/* A sealed text needs no check: a node has only those that it was sent. */
bool grant_check(const struct peer *caller, const Cube__SecretRevealRequest *request,
                 struct error *err)
{
    if (caller->role == PEER_LOCAL && !caller->held_to)
        return true;
    const struct record *record = table_get(record_table(), request->sandbox_id);
    if (!record || !text_equal(record->sandbox->spec->team, request->team) ||
        !runs_there(caller, record->sandbox->node))
        return error_set(err, ERROR_FORBIDDEN, "the caller's node has no such sandbox");
    for (size_t i = 0; i < request->n_texts; i++)
        if (!grant_covers(record->sandbox->spec->network, request->texts[i]->text))
            return error_set(err, ERROR_FORBIDDEN, "sandbox %s was not given that secret",
                             request->sandbox_id);
    return true;
}
