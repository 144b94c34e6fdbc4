#include "api-gw/frame/auth.h"
#include "api-gw/frame/field.h"
#include "api-gw/team/routes.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "proto/control.pb-c.h"

enum {
    KEY_NAME_MAX = 128
};

static const char *const roles[] = {
    [CUBE__ROLE__ROLE_VIEWER] = "viewer",
    [CUBE__ROLE__ROLE_MEMBER] = "member",
    [CUBE__ROLE__ROLE_ADMIN] = "admin",
};

static json_t *view_key(const Cube__ApiKey *key)
{
    return json_pack("{ss ss so ss so so* ss* s{ss si ss ss}}", "id", key->id, "teamID", key->team,
                     "name", json_text(key->name), "role",
                     roles[MIN((size_t)key->role, ARRAY_SIZE(roles) - 1)], "createdAt",
                     field_from_time(key->created_at), "expiresAt",
                     key->expires_at ? field_from_time(key->expires_at) : NULL, "key",
                     *key->key ? key->key : NULL, "mask", "prefix", "e2b_", "valueLength", 40,
                     "maskedValuePrefix", "", "maskedValueSuffix", key->hint);
}

/* The key that the path names, of the caller's team or, for an operator, the one in ?teamID. */
static bool read_target(struct api_request *request, Cube__ApiKey *key, struct error *err)
{
    const char *team = api_query(request, "teamID"), *id = api_param(request, "apiKeyID");
    cube__api_key__init(key);
    key->team = (char *)(team ? team : request->team);
    key->id = (char *)(id ? id : "");
    request->audit.team = key->team;
    return team_check_visible(request, key->team, err);
}

static bool list_keys(struct api_request *request, struct error *err)
{
    Cube__ApiKey target;
    auto_message Cube__ApiKeyList *list = NULL;
    if (!read_target(request, &target, err) ||
        !api_call(&cube__teams__descriptor, "ListKeys", &target, &list, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < list->n_keys; i++)
        json_array_append_new(views, view_key(list->keys[i]));
    return api_reply(request, 200, views);
}

static bool read_role(const char *text, Cube__Role *role, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++) {
        *role = (Cube__Role)i;
        if (text_equal(roles[i], *text ? text : "member"))
            return true;
    }
    return error_set(err, ERROR_INVALID, "role must be viewer, member or admin");
}

static bool create_key(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"name", FIELD_TEXT, 1, KEY_NAME_MAX, true},
        {"role", FIELD_TEXT, 1, 32, false},
        {"expiresAt", FIELD_TEXT, 1, 64, false},
    };
    Cube__ApiKey wanted;
    if (!read_target(request, &wanted, err) ||
        !fields_check(request->body, "", fields, ARRAY_SIZE(fields), err) ||
        !read_role(json_get_text(request->body, "role"), &wanted.role, err))
        return false;
    request->audit.detail = request->body;
    wanted.name = (char *)json_get_text(request->body, "name");
    const char *expiry = json_get_text(request->body, "expiresAt");
    if (*expiry && (!clock_parse(expiry, &wanted.expires_at) || wanted.expires_at <= 0))
        return error_set(err, ERROR_INVALID, "expiresAt must be an RFC 3339 time after 1970");
    auto_message Cube__ApiKey *key = NULL;
    return api_call(&cube__teams__descriptor, "CreateKey", &wanted, &key, NULL, err) &&
           api_reply(request, 201, view_key(key));
}

static bool rename_key(struct api_request *request, struct error *err)
{
    static const struct field name = {"name", FIELD_TEXT, 1, KEY_NAME_MAX, true};
    Cube__ApiKey key;
    if (!read_target(request, &key, err) || !fields_check(request->body, "", &name, 1, err))
        return false;
    request->audit.detail = request->body;
    key.name = (char *)json_get_text(request->body, "name");
    return api_call(&cube__teams__descriptor, "RenameKey", &key, NULL, NULL, err) &&
           api_reply(request, 200, NULL);
}

static bool delete_key(struct api_request *request, struct error *err)
{
    Cube__ApiKey key;
    if (!read_target(request, &key, err) ||
        !api_call(&cube__teams__descriptor, "DeleteKey", &key, NULL, NULL, err))
        return false;
    auth_forget();
    return api_reply(request, 204, NULL);
}

static bool get_caller(struct api_request *request, struct error *err)
{
    (void)err;
    static const char *const names[] = {[API_READ] = "viewer",
                                        [API_WRITE] = "member",
                                        [API_ADMIN] = "admin",
                                        [API_OPERATOR] = "operator"};
    return api_reply(request, 200,
                     json_pack("{ss ss}", "teamID", request->team, "role", names[request->access]));
}

static const struct api_route routes[] = {
    {"GET", "/me", API_READ, API_NO_BODY, get_caller},
    {"GET", "/api-keys", API_ADMIN, API_NO_BODY, list_keys},
    {"POST", "/api-keys", API_ADMIN, API_JSON, create_key},
    {"PATCH", "/api-keys/{apiKeyID}", API_ADMIN, API_JSON, rename_key},
    {"DELETE", "/api-keys/{apiKeyID}", API_ADMIN, API_NO_BODY, delete_key},
};

void key_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
