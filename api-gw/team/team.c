#include "api-gw/frame/auth.h"
#include "api-gw/frame/field.h"
#include "api-gw/team/routes.h"
#include "common/base/isolation.h"
#include "common/base/text.h"
#include "proto/control.pb-c.h"

/* Each quota's name in JSON and in the message. */
#define QUOTA(json_name, member)                                                                   \
    {                                                                                              \
        json_name, #member, offsetof(Cube__Quota, member)                                          \
    }
static const struct quota {
    const char *json_name, *member;
    size_t offset;
} quotas[] = {
    QUOTA("sandboxes", sandboxes),
    QUOTA("cpus", cpus),
    QUOTA("memoryMB", memory_mib),
    QUOTA("paused", paused),
    QUOTA("snapshots", snapshots),
    QUOTA("storageMB", storage_mib),
    QUOTA("timeoutSeconds", timeout_seconds),
    QUOTA("requestsPerSecond", requests_per_second),
};

static int64_t *quota_value(Cube__Quota *message, const struct quota *quota)
{
    return (int64_t *)((char *)message + quota->offset);
}

static json_t *view_team(const Cube__Team *team, const struct api_request *request)
{
    json_t *quota = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(quotas); i++)
        json_object_set_new(quota, quotas[i].json_name,
                            json_integer(*quota_value(team->quota, &quotas[i])));
    const Cube__Usage *usage = team->usage;
    return json_pack("{ss ss sb so ss ss sb so s{sI sI sI sI sI}}", "teamID", team->name, "name",
                     team->name, "isDefault", text_equal(team->name, request->team), "createdAt",
                     field_from_time(team->created_at), "backend", team->backend, "minimumBackend",
                     team->minimum_backend, "disabled", team->disabled, "quota", quota, "usage",
                     "sandboxes", (json_int_t)usage->sandboxes, "cpus", (json_int_t)usage->cpus,
                     "memoryMB", (json_int_t)usage->memory_mib, "paused", (json_int_t)usage->paused,
                     "storageMB", (json_int_t)usage->storage_mib);
}

bool team_check_visible(const struct api_request *request, const char *team, struct error *err)
{
    return request->access == API_OPERATOR || text_equal(team, request->team) ||
           error_set(err, ERROR_NOT_FOUND, "team %.64s was not found", team);
}

static json_t *fetch_team(const struct api_request *request, const char *name, struct error *err)
{
    if (!team_check_visible(request, name, err))
        return NULL;
    Cube__Team wanted = CUBE__TEAM__INIT;
    wanted.name = (char *)name;
    auto_message Cube__Team *team = NULL;
    return api_call(&cube__teams__descriptor, "Get", &wanted, &team, API_CALL_READ, err)
               ? view_team(team, request)
               : NULL;
}

static bool get_team(struct api_request *request, struct error *err)
{
    json_t *view = fetch_team(request, api_param(request, "teamID"), err);
    return view && api_reply(request, 200, view);
}

static bool list_teams(struct api_request *request, struct error *err)
{
    if (request->access < API_OPERATOR) {
        json_t *own = fetch_team(request, request->team, err);
        return own && api_reply(request, 200, json_pack("[o]", own));
    }
    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__TeamList *list = NULL;
    if (!api_call(&cube__teams__descriptor, "List", &empty, &list, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < list->n_teams; i++)
        json_array_append_new(views, view_team(list->teams[i], request));
    return api_reply(request, 200, views);
}

static bool check_settings(json_t *body, bool creating, struct error *err)
{
    const struct field fields[] = {
        {"name", creating ? FIELD_TEXT : FIELD_REFUSED, 1, 64, creating},
        {"quota", .type = FIELD_OBJECT},
        {"backend", FIELD_TEXT, .max = 32},
        {"minimumBackend", FIELD_TEXT, .max = 32},
        {"disabled", .type = FIELD_BOOL},
    };
    struct field limits[ARRAY_SIZE(quotas)];
    for (size_t i = 0; i < ARRAY_SIZE(quotas); i++)
        limits[i] = (struct field){quotas[i].json_name, FIELD_INT, 0, INT32_MAX, false};
    return fields_check(body, "", fields, ARRAY_SIZE(fields), err) &&
           fields_check(json_object_get(body, "quota"), "quota", limits, ARRAY_SIZE(limits), err) &&
           isolation_check("backend", json_get_text(body, "backend"), err) &&
           isolation_check("minimumBackend", json_get_text(body, "minimumBackend"), err);
}

/* Sends the settings that the body has, and no others. */
static bool save_team(struct api_request *request, bool creating, struct error *err)
{
    json_t *body = request->body;
    if (!check_settings(body, creating, err))
        return false;
    Cube__Quota quota = CUBE__QUOTA__INIT;
    Cube__Team team = CUBE__TEAM__INIT;
    team.name = (char *)(creating ? json_get_text(body, "name") : api_param(request, "teamID"));
    request->audit.team = team.name;
    request->audit.detail = body;
    team.quota = &quota;
    team.backend = (char *)json_get_text(body, "backend");
    team.minimum_backend = (char *)json_get_text(body, "minimumBackend");
    team.disabled = field_bool(body, "disabled", false);

    char *given[ARRAY_SIZE(quotas) + 3];
    Cube__TeamUpdate update = CUBE__TEAM_UPDATE__INIT;
    update.team = &team;
    update.fields = given;
    for (size_t i = 0; i < ARRAY_SIZE(quotas); i++) {
        int64_t limit = field_int(json_object_get(body, "quota"), quotas[i].json_name, -1);
        *quota_value(&quota, &quotas[i]) = limit;
        if (limit >= 0)
            given[update.n_fields++] = (char *)quotas[i].member;
    }
    if (json_object_get(body, "backend"))
        given[update.n_fields++] = "backend";
    if (json_object_get(body, "minimumBackend"))
        given[update.n_fields++] = "minimum_backend";
    if (json_object_get(body, "disabled"))
        given[update.n_fields++] = "disabled";

    auto_message Cube__Team *saved = NULL;
    if (!api_call(&cube__teams__descriptor, creating ? "Create" : "Update", &update, &saved, NULL,
                  err))
        return false;
    auth_forget();
    return api_reply(request, creating ? 201 : 200, view_team(saved, request));
}

static bool create_team(struct api_request *request, struct error *err)
{
    return save_team(request, true, err);
}

static bool update_team(struct api_request *request, struct error *err)
{
    return save_team(request, false, err);
}

static const struct api_route routes[] = {
    {"GET", "/teams", API_READ, API_NO_BODY, list_teams},
    {"POST", "/teams", API_OPERATOR, API_JSON, create_team},
    {"GET", "/teams/{teamID}", API_READ, API_NO_BODY, get_team},
    {"PATCH", "/teams/{teamID}", API_OPERATOR, API_JSON, update_team},
};

void team_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
