#include "api-gw/network/routes.h"

#include <string.h>

#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "common/net/placeholder.h"
#include "proto/secret.pb-c.h"

/* E2B's limits. */
enum {
    METADATA_ITEMS_MAX = 32,
    METADATA_KEY_MAX = 128,
    METADATA_VALUE_MAX = 1024,
    METADATA_BYTES_MAX = 8192,
};

/* An update takes all but the first. */
static const struct field secret_fields[] = {
    {"name", FIELD_TEXT, 1, SECRET_NAME_SIZE - 1, true},
    {"value", FIELD_TEXT, 1, SECRET_VALUE_MAX, true},
    {"metadata", FIELD_TEXT_MAP, .max = METADATA_ITEMS_MAX},
};

static json_t *secret_json(const Cube__Secret *secret)
{
    return json_pack("{ss ss sI so so so}", "secretID", secret->id, "name", secret->name,
                     "currentVersion", (json_int_t)secret->version, "metadata",
                     field_from_pairs(secret->metadata, secret->n_metadata), "createdAt",
                     field_from_time(secret->created_at), "updatedAt",
                     field_from_time(secret->updated_at));
}

static bool check_metadata(Cube__Pair *const *pairs, size_t count, struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t key = strlen(pairs[i]->key), value = strlen(pairs[i]->value);
        total += key + value;
        if (key > METADATA_KEY_MAX || value > METADATA_VALUE_MAX || total > METADATA_BYTES_MAX)
            return error_set(err, ERROR_INVALID,
                             "metadata takes keys of up to %d bytes, values of up to %d, and %d in "
                             "all",
                             METADATA_KEY_MAX, METADATA_VALUE_MAX, METADATA_BYTES_MAX);
    }
    return true;
}

/* `name` is NULL to create. */
static bool write_secret(struct api_request *request, const char *name, struct error *err)
{
    size_t skipped = name ? 1 : 0;
    if (!fields_check(request->body, "", secret_fields + skipped,
                      ARRAY_SIZE(secret_fields) - skipped, err))
        return false;
    const json_t *given = json_object_get(request->body, "metadata");
    Cube__SecretWrite message = CUBE__SECRET_WRITE__INIT;
    message.team = (char *)request->team;
    message.name = (char *)(name ? name : json_get_text(request->body, "name"));
    message.value = (char *)json_get_text(request->body, "value");
    message.set_metadata = given != NULL;
    auto_free Cube__Pair **metadata = message.metadata = field_to_pairs(given, &message.n_metadata);
    auto_message Cube__Secret *secret = NULL;
    return check_metadata(metadata, message.n_metadata, err) &&
           api_call(&cube__secrets__descriptor, name ? "Update" : "Create", &message, &secret, NULL,
                    err) &&
           api_reply(request, name ? 200 : 201, secret_json(secret));
}

static bool create(struct api_request *request, struct error *err)
{
    return write_secret(request, NULL, err);
}

static bool update(struct api_request *request, struct error *err)
{
    return write_secret(request, api_param(request, "secretID"), err);
}

static Cube__SecretRef named(const struct api_request *request)
{
    Cube__SecretRef ref = CUBE__SECRET_REF__INIT;
    ref.team = (char *)request->team;
    ref.name = (char *)api_param(request, "secretID");
    return ref;
}

static bool get(struct api_request *request, struct error *err)
{
    Cube__SecretRef ref = named(request);
    auto_message Cube__Secret *secret = NULL;
    return api_call(&cube__secrets__descriptor, "Get", &ref, &secret, API_CALL_READ, err) &&
           api_reply(request, 200, secret_json(secret));
}

static bool destroy(struct api_request *request, struct error *err)
{
    Cube__SecretRef ref = named(request);
    return api_call(&cube__secrets__descriptor, "Delete", &ref, NULL, NULL, err) &&
           api_reply(request, 204, NULL);
}

static bool list(struct api_request *request, struct error *err)
{
    struct page page;
    if (!page_read(request, &page, err))
        return false;
    Cube__SecretListRequest message = CUBE__SECRET_LIST_REQUEST__INIT;
    message.team = (char *)request->team;
    message.limit = page.limit;
    if (page.after)
        message.after = page.after->id;
    auto_message Cube__SecretList *found = NULL;
    if (!api_call(&cube__secrets__descriptor, "List", &message, &found, API_CALL_READ, err))
        return false;
    json_t *rows = json_array();
    Cube__PageMark next = CUBE__PAGE_MARK__INIT;
    for (size_t i = 0; i < found->n_secrets; i++) {
        json_array_append_new(rows, secret_json(found->secrets[i]));
        next.id = found->secrets[i]->name;
    }
    page_announce(request, found->more ? &next : NULL);
    return api_reply(request, 200, rows);
}

void secret_routes_add(void)
{
    static const struct api_route routes[] = {
        {"GET", "/secrets", API_READ, API_LIST, list},
        {"POST", "/secrets", API_WRITE, API_JSON, create},
        {"GET", "/secrets/{secretID}", API_READ, API_NO_BODY, get},
        {"POST", "/secrets/{secretID}", API_WRITE, API_JSON, update},
        {"DELETE", "/secrets/{secretID}", API_WRITE, API_NO_BODY, destroy},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
