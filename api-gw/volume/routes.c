#include "api-gw/volume/routes.h"

#include "api-gw/frame/field.h"
#include "api-gw/frame/route.h"
#include "api-gw/volume/content.h"
#include "api-gw/volume/mounts.h"
#include "proto/volume.pb-c.h"

enum {
    SIZE_MIN_MIB = 16
};

static json_t *volume_json(const Cube__Volume *volume, bool with_token)
{
    return json_pack("{ss ss sI so ss*}", "volumeID", volume->id, "name", volume->name, "sizeMB",
                     (json_int_t)volume->size_mib, "createdAt", field_from_time(volume->created_at),
                     "token", with_token ? volume->token : NULL);
}

/* The team's volume that the path names. */
static Cube__Volume named(const struct api_request *request)
{
    Cube__Volume volume = CUBE__VOLUME__INIT;
    volume.team = (char *)request->team;
    volume.id = (char *)api_param(request, "volumeID");
    return volume;
}

static bool create(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"name", FIELD_TEXT, 1, VOLUME_NAME_MAX, true},
        {"sizeMB", FIELD_INT, SIZE_MIN_MIB, INT32_MAX, false},
    };
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__Volume wanted = named(request);
    wanted.name = (char *)json_get_text(request->body, "name");
    wanted.size_mib = (uint32_t)field_int(request->body, "sizeMB", 0);
    auto_message Cube__Volume *volume = NULL;
    return volume_name_check(wanted.name, err) &&
           api_call(&cube__volumes__descriptor, "Create", &wanted, &volume, NULL, err) &&
           api_reply(request, 201, volume_json(volume, true));
}

static bool get(struct api_request *request, struct error *err)
{
    Cube__Volume wanted = named(request);
    auto_message Cube__Volume *volume = NULL;
    return api_call(&cube__volumes__descriptor, "Get", &wanted, &volume,
                    &(struct rpc_options){.read_only = true}, err) &&
           api_reply(request, 200, volume_json(volume, true));
}

static bool list(struct api_request *request, struct error *err)
{
    Cube__Volume wanted = named(request);
    auto_message Cube__VolumeList *all = NULL;
    if (!api_call(&cube__volumes__descriptor, "List", &wanted, &all,
                  &(struct rpc_options){.read_only = true}, err))
        return false;
    json_t *rows = json_array();
    for (size_t i = 0; i < all->n_volumes; i++)
        json_array_append_new(rows, volume_json(all->volumes[i], false));
    return api_reply(request, 200, rows);
}

static bool destroy(struct api_request *request, struct error *err)
{
    Cube__Volume wanted = named(request);
    return api_call(&cube__volumes__descriptor, "Delete", &wanted, NULL, NULL, err) &&
           api_reply(request, 204, NULL);
}

void volume_routes_add(void)
{
    static const struct api_route routes[] = {
        {"POST", "/volumes", API_WRITE, API_JSON, create},
        {"GET", "/volumes", API_READ, API_LIST, list},
        /* The reply holds the token, which can write. */
        {"GET", "/volumes/{volumeID}", API_WRITE, API_NO_BODY, get},
        {"DELETE", "/volumes/{volumeID}", API_WRITE, API_NO_BODY, destroy},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
    volume_content_routes_add();
}
