#include "scheduler/team/team.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/isolation.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "scheduler/sandbox/usage.h"
#include "scheduler/store/store.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/storage.h"

enum {
    TEAMS_MAX = 10000,
    TEAM_NAME_MAX = 40,
    DEFAULT_TIMEOUT_SECONDS = 24 * 3600,
    DEFAULT_PAUSED = 10000,
    DEFAULT_SNAPSHOTS = 10000,
};

static const char *const schema[] = {
    "CREATE TABLE teams (name TEXT PRIMARY KEY, team BLOB NOT NULL)",
};

static struct table teams;
static struct task_mutex changing;

const Cube__Team *team_find(const char *name, struct error *err)
{
    const Cube__Team *team = table_get(&teams, name);
    if (!team)
        error_format(err, ERROR_NOT_FOUND, "team %.64s was not found", name);
    return team;
}

bool team_check_enabled(const char *name, struct error *err)
{
    const Cube__Team *team = team_find(name, err);
    return team &&
           (!team->disabled || error_set(err, ERROR_FORBIDDEN, "team %s is disabled", name));
}

static bool save(const Cube__Team *team, struct error *err)
{
    if (!store_write(SQL("INSERT INTO teams VALUES (?, ?) ON CONFLICT DO UPDATE SET team = ?2",
                         team->name, sql_message(team)),
                     NULL, err))
        return false;
    Cube__Team *copy = message_copy(team);
    message_free(table_put(&teams, copy->name, copy));
    return true;
}

static bool read_usage(const char *team, Cube__Usage *usage, struct error *err)
{
    *usage = usage_message(usage_of_team(team));
    return storage_used(team, &usage->storage_mib, err);
}

static bool reply_with_usage(struct rpc_call *call, const char *name, struct error *err)
{
    const Cube__Team *team = team_find(name, err);
    if (!team)
        return false;
    Cube__Usage usage;
    if (!read_usage(name, &usage, err))
        return false;
    Cube__Team reply = *team;
    reply.usage = &usage;
    return rpc_reply(call, &reply);
}

bool team_constrain(const Cube__Team *team, struct placement_request *request, struct error *err)
{
    const char *backend = request->backend ? request->backend : "";
    if (*backend && *team->backend && !text_equal(backend, team->backend))
        return error_set(err, ERROR_FORBIDDEN, "team %s may use only the %s backend, not %s",
                         team->name, team->backend, backend);
    if (*backend && isolation_level(backend) < isolation_level(team->minimum_backend))
        return error_set(err, ERROR_FORBIDDEN,
                         "team %s may use only the %s backend or a stronger one, not %s",
                         team->name, team->minimum_backend, backend);
    request->backend = *team->backend ? team->backend : backend;
    request->minimum_backend = team->minimum_backend;
    return true;
}

static bool take_limit(Cube__Quota *quota, const Cube__Quota *from,
                       const ProtobufCFieldDescriptor *limit, struct error *err)
{
    int64_t value;
    memcpy(&value, (const char *)from + limit->offset, sizeof(value));
    if (value < 0 || value > QUOTA_MAX)
        return error_set(err, ERROR_INVALID, "the quota %s is from 0 to %d", limit->name,
                         QUOTA_MAX);
    memcpy((char *)quota + limit->offset, &value, sizeof(value));
    return true;
}

static bool take_field(Cube__Team *team, const Cube__Team *from, const char *name,
                       struct error *err)
{
    const ProtobufCFieldDescriptor *limit =
        protobuf_c_message_descriptor_get_field_by_name(&cube__quota__descriptor, name);
    if (limit && from->quota)
        return take_limit(team->quota, from->quota, limit, err);
    if (text_equal(name, "backend"))
        team->backend = from->backend;
    else if (text_equal(name, "minimum_backend"))
        team->minimum_backend = from->minimum_backend;
    else if (text_equal(name, "disabled"))
        team->disabled = from->disabled;
    else
        return error_set(err, ERROR_INVALID, "a team has no setting called %s", name);
    return true;
}

/* Saves `base` with the fields that `update` names. */
static bool save_updated(const Cube__Team *base, const Cube__TeamUpdate *update, struct error *err)
{
    Cube__Quota quota = *base->quota;
    Cube__Team team = *base;
    team.quota = &quota;
    for (size_t i = 0; i < update->n_fields; i++) {
        if (!take_field(&team, update->team, update->fields[i], err))
            return false;
    }
    if (team.disabled && text_equal(team.name, TEAM_DEFAULT))
        return error_set(err, ERROR_INVALID,
                         "team " TEAM_DEFAULT " manages the cluster and cannot be disabled");
    if (*team.backend && isolation_level(team.backend) < isolation_level(team.minimum_backend))
        return error_set(err, ERROR_INVALID, "the backend %s is under the team's minimum, %s",
                         team.backend, team.minimum_backend);
    return save(&team, err);
}

static bool create(const char *name, const Cube__TeamUpdate *settings, struct error *err)
{
    size_t length = strlen(name);
    if (length == 0 || length > TEAM_NAME_MAX || name[0] == '-' ||
        strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != length)
        return error_set(err, ERROR_INVALID,
                         "a team's name is 1 to %d lower-case letters, digits and hyphens",
                         TEAM_NAME_MAX);
    if (table_get(&teams, name))
        return error_set(err, ERROR_EXISTS, "team %s already exists", name);
    if (teams.count >= TEAMS_MAX)
        return error_set(err, ERROR_QUOTA, "the cluster already has %d teams", TEAMS_MAX);

    Cube__Quota quota = CUBE__QUOTA__INIT;
    quota.timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
    quota.paused = DEFAULT_PAUSED;
    quota.snapshots = DEFAULT_SNAPSHOTS;
    Cube__Team team = CUBE__TEAM__INIT;
    team.name = (char *)name;
    team.created_at = clock_wall_ms();
    team.quota = &quota;
    if (!save_updated(&team, settings, err))
        return false;
    log_info("team %s was created", name);
    return true;
}

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__TeamUpdate *request = message;
    const char *name = request->team ? request->team->name : "";
    task_mutex_hold(&changing);
    return create(name, request, err) && reply_with_usage(call, name, err);
}

static bool serve_update(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__TeamUpdate *request = message;
    const char *name = request->team ? request->team->name : "";
    task_mutex_hold(&changing);
    const Cube__Team *team = team_find(name, err);
    if (!team || !save_updated(team, request, err))
        return false;
    log_info("team %s was changed", name);
    return reply_with_usage(call, name, err);
}

static bool serve_get(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__Team *request = message;
    return reply_with_usage(call, request->name, err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(Cube__Team *const *)a)->name, (*(Cube__Team *const *)b)->name);
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)message;
    (void)context;
    auto_free struct {
        Cube__Team team;
        Cube__Usage usage;
    } *rows = xcalloc(teams.count, sizeof *rows);
    auto_free Cube__Team **items = xcalloc(teams.count, sizeof(void *));
    Cube__TeamList list = CUBE__TEAM_LIST__INIT;
    list.teams = items;
    const Cube__Team *team;
    table_foreach (team, &teams) {
        size_t at = list.n_teams++;
        if (!read_usage(team->name, &rows[at].usage, err))
            return false;
        rows[at].team = *team;
        rows[at].team.usage = &rows[at].usage;
        items[at] = &rows[at].team;
    }
    qsort(items, list.n_teams, sizeof(void *), by_name);
    return rpc_reply(call, &list);
}

static const struct rpc_method methods[] = {
    {"Create", serve_create},
    {"Get", serve_get},
    {"Update", serve_update},
    {"List", serve_list},
};

static bool load(struct error *err)
{
    auto_rows struct store_rows rows = store_read(SQL("SELECT name, team FROM teams"));
    while (store_next(&rows)) {
        auto_message Cube__Team *team = store_message(&rows, 1, &cube__team__descriptor);
        if (!team || !team->quota)
            return error_set(err, ERROR_CORRUPT, "the stored record of team %s is damaged",
                             store_text(&rows, 0));
        table_put(&teams, store_text(&rows, 0), take_pointer(&team));
    }
    return store_done(&rows, err);
}

bool teams_start(struct rpc_server *server, struct error *err)
{
    rpc_server_add(server, &cube__teams__descriptor, methods, ARRAY_SIZE(methods), NULL);
    const Cube__TeamUpdate defaults = CUBE__TEAM_UPDATE__INIT;
    return store_migrate("team", schema, ARRAY_SIZE(schema), err) && load(err) &&
           (table_get(&teams, TEAM_DEFAULT) || create(TEAM_DEFAULT, &defaults, err));
}
