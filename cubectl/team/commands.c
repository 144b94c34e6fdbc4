#include "cubectl/team/commands.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

enum {
    DAY_MS = 24 * 3600 * 1000,
    KEY_DAYS_MAX = 36500,
};

static void add_backend(json_t *settings, const char *key, const char *name)
{
    if (name)
        json_object_set_new(settings, key, json_text(text_equal(name, "any") ? "" : name));
}

static json_t *read_settings(const struct invocation *call, struct error *err)
{
    auto_json json_t *settings = json_pack("{s{}}", "quota");
    const char *pair;
    for (size_t i = 0; (pair = invocation_option_at(call, "quota", i)); i++) {
        const char *equals = strchr(pair, '=');
        int64_t limit;
        if (!equals || !text_to_int(equals + 1, 0, INT32_MAX, &limit) ||
            json_object_setn_new(json_object_get(settings, "quota"), pair, (size_t)(equals - pair),
                                 json_integer(limit))) {
            error_format(err, ERROR_INVALID, "--quota: \"%s\" is not NAME=NUMBER", pair);
            return NULL;
        }
    }
    add_backend(settings, "backend", invocation_option(call, "backend"));
    add_backend(settings, "minimumBackend", invocation_option(call, "minimum-backend"));
    return take_pointer(&settings);
}

static bool create_team(struct invocation *call, struct error *err)
{
    auto_json json_t *settings = read_settings(call, err), *team = NULL;
    if (!settings)
        return false;
    json_object_set_new(settings, "name", json_text(call->operands[0]));
    if (!client_call("POST", "/teams", settings, &team, err))
        return false;
    output_field(call, team, "teamID");
    return true;
}

/* Releases `settings`, which is NULL if reading them has failed. */
static bool patch_team(const struct invocation *call, json_t *settings, struct error *err)
{
    auto_json json_t *owned = settings, *team = NULL;
    auto_free char *path = client_path("/teams/%s", call->operands[0]);
    if (!owned || !client_call("PATCH", path, owned, &team, err))
        return false;
    if (call->json)
        output_json(team);
    return true;
}

static bool set_team(struct invocation *call, struct error *err)
{
    return patch_team(call, read_settings(call, err), err);
}

static bool disable_team(struct invocation *call, struct error *err)
{
    return patch_team(call, json_pack("{sb}", "disabled", true), err);
}

static bool enable_team(struct invocation *call, struct error *err)
{
    return patch_team(call, json_pack("{sb}", "disabled", false), err);
}

static bool list_with_usage(const struct invocation *call, const char *path, const char *limits,
                            const struct column *columns, struct error *err)
{
    auto_json json_t *rows = NULL;
    if (!client_list(path, &rows, err))
        return false;
    for (size_t i = 0; !call->json && i < json_array_size(rows); i++)
        output_add_shares(json_array_get(rows, i), limits);
    output_table(call, rows, columns);
    return true;
}

static bool list_teams(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {
        {"TEAM", "teamID"},           {"RUNNING", "sandboxes"},       {"CPUS", "cpus"},
        {"MEMORY (MiB)", "memoryMB"}, {"PAUSED", "paused"},           {"BACKEND", "backend"},
        {"DISABLED", "disabled"},     {"STORAGE (MiB)", "storageMB"}, {0}};
    return list_with_usage(call, "/teams", "quota", columns, err);
}

/* `id` is NULL for all keys. */
static char *key_path(const struct invocation *call, const char *id)
{
    const char *team = invocation_option(call, "team");
    auto_free char *path = id ? client_path("/api-keys/%s", id) : xstrdup("/api-keys");
    auto_free char *query = team ? client_path("?teamID=%s", team) : xstrdup("");
    return xasprintf("%s%s", path, query);
}

static bool create_key(struct invocation *call, struct error *err)
{
    int64_t days = 0;
    if (!invocation_int(call, "days", 1, KEY_DAYS_MAX, &days, err))
        return false;
    const char *role = invocation_option(call, "role");
    char expiry[CLOCK_TEXT_SIZE];
    auto_json json_t *body = json_pack(
        "{so so* ss*}", "name", json_text(call->operands[0]), "role", role ? json_text(role) : NULL,
        "expiresAt", days ? clock_format(clock_wall_ms() + days * DAY_MS, expiry) : NULL);
    auto_free char *path = key_path(call, NULL);
    auto_json json_t *key = NULL;
    if (!client_call("POST", path, body, &key, err))
        return false;
    output_field(call, key, "key");
    return true;
}

static bool list_keys(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"ID", "id"},
                                            {"NAME", "name"},
                                            {"ROLE", "role"},
                                            {"ISSUED", "createdAt"},
                                            {"EXPIRES", "expiresAt"},
                                            {0}};
    auto_free char *path = key_path(call, NULL);
    auto_json json_t *rows = NULL;
    if (!client_list(path, &rows, err))
        return false;
    output_table(call, rows, columns);
    return true;
}

static bool revoke_key(struct invocation *call, struct error *err)
{
    auto_free char *path = key_path(call, call->operands[0]);
    return client_call("DELETE", path, NULL, NULL, err);
}

static const struct command_option team_options[] = {
    {"quota", "NAME=N",
     "sandboxes, cpus, memoryMB, paused, snapshots, storageMB, timeoutSeconds or "
     "requestsPerSecond; "
     "0 is no limit; may be repeated"},
    {"backend", "NAME", "the only one that it may use: microvm, gvisor, container or any"},
    {"minimum-backend", "NAME", "the weakest that it may use, or any"},
    {0},
};

static const struct command_option key_options[] = {
    {"team", "NAME", "whose keys (default: your own team's)"},
    {0},
};

static const struct command_option new_key_options[] = {
    {"team", "NAME", "whose key (default: your own team's)"},
    {"role", "ROLE", "viewer, member (the default) or admin"},
    {"days", "N", "how long it works (default: until it is revoked)"},
    {0},
};

const struct command team_commands[] = {
    {"team create", "NAME", "Add a team", create_team, team_options,
     "team create research --quota sandboxes=50 --backend microvm"},
    {"team list", "", "List teams, with their usage and quotas", list_teams, NULL, "team list"},
    {"team set", "NAME", "Change a team's quotas", set_team, team_options,
     "team set research --quota timeoutSeconds=3600"},
    {"team disable", "NAME", "Refuse a team's keys", disable_team, NULL, "team disable research"},
    {"team enable", "NAME", "Accept a team's keys again", enable_team, NULL,
     "team enable research"},
    {"key create", "NAME", "Issue an API key and print it, this once", create_key, new_key_options,
     "key create ci --team research --days 90"},
    {"key list", "", "List API keys", list_keys, key_options, "key list --team research"},
    {"key revoke", "ID", "Revoke an API key", revoke_key, key_options, "key revoke $key_id"},
    {0},
};
