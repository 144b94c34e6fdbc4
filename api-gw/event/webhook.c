#include "api-gw/event/routes.h"
#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "common/event/event.h"

enum {
    WEBHOOK_NAME_MAX = 128,
    URL_MAX = 2048,
    SECRET_MAX = 1024,
    TYPES_LISTED_MAX = 32,
};

static json_t *view_webhook(const Cube__Webhook *webhook)
{
    json_t *types = json_array();
    for (unsigned type = 0; type < EVENT_TYPE_COUNT; type++) {
        if (webhook->types >> type & 1)
            json_array_append_new(types, json_string(event_type_name(type)));
    }
    return json_pack("{ss ss so so so sb so}", "id", webhook->id, "teamId", webhook->team, "name",
                     json_text(webhook->name), "createdAt", field_from_time(webhook->created_at),
                     "url", json_text(webhook->url), "enabled", webhook->enabled, "events", types);
}

static Cube__Webhook named_by(const struct api_request *request)
{
    const char *id = api_param(request, "webhookID");
    Cube__Webhook webhook = CUBE__WEBHOOK__INIT;
    webhook.team = (char *)request->team;
    webhook.id = (char *)(id ? id : "");
    return webhook;
}

static bool read_settings(json_t *body, bool creating, Cube__Webhook *webhook, struct error *err)
{
    const struct field fields[] = {
        {"name", FIELD_TEXT, 1, WEBHOOK_NAME_MAX, creating},
        {"url", FIELD_TEXT, 1, URL_MAX, creating},
        {"events", FIELD_TEXT_LIST, 0, TYPES_LISTED_MAX, creating},
        {"signatureSecret", FIELD_TEXT, 1, SECRET_MAX, creating},
        {"enabled", .type = FIELD_BOOL},
    };
    if (!fields_check(body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    const json_t *types = json_object_get(body, "events");
    if (types && json_array_size(types) == 0)
        return error_set(err, ERROR_INVALID, "events must name at least one type");
    for (size_t i = 0; i < json_array_size(types); i++) {
        if (!event_type_add(&webhook->types, json_string_value(json_array_get(types, i)), err))
            return false;
    }
    webhook->name = (char *)json_get_text(body, "name");
    webhook->url = (char *)json_get_text(body, "url");
    webhook->secret = (char *)json_get_text(body, "signatureSecret");
    webhook->enabled = field_bool(body, "enabled", true);
    return true;
}

static bool reply_with(struct api_request *request, int status, const char *method,
                       const void *message, const struct rpc_options *options, struct error *err)
{
    auto_message Cube__Webhook *webhook = NULL;
    return api_call(&cube__webhooks__descriptor, method, message, &webhook, options, err) &&
           api_reply(request, status, view_webhook(webhook));
}

static bool create_webhook(struct api_request *request, struct error *err)
{
    Cube__Webhook webhook = named_by(request);
    return read_settings(request->body, true, &webhook, err) &&
           reply_with(request, 201, "Create", &webhook, NULL, err);
}

static bool update_webhook(struct api_request *request, struct error *err)
{
    Cube__Webhook webhook = named_by(request);
    if (!read_settings(request->body, false, &webhook, err))
        return false;
    Cube__WebhookUpdate update = CUBE__WEBHOOK_UPDATE__INIT;
    update.webhook = &webhook;
    update.set_enabled = json_object_get(request->body, "enabled") != NULL;
    return reply_with(request, 200, "Update", &update, NULL, err);
}

static bool get_webhook(struct api_request *request, struct error *err)
{
    Cube__Webhook webhook = named_by(request);
    return reply_with(request, 200, "Get", &webhook, API_CALL_READ, err);
}

static bool delete_webhook(struct api_request *request, struct error *err)
{
    Cube__Webhook webhook = named_by(request);
    return api_call(&cube__webhooks__descriptor, "Delete", &webhook, NULL, NULL, err) &&
           api_reply(request, 200, NULL);
}

static bool list_webhooks(struct api_request *request, struct error *err)
{
    Cube__Webhook wanted = named_by(request);
    auto_message Cube__WebhookList *list = NULL;
    if (!api_call(&cube__webhooks__descriptor, "List", &wanted, &list, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < list->n_webhooks; i++)
        json_array_append_new(views, view_webhook(list->webhooks[i]));
    return api_reply(request, 200, views);
}

static json_t *view_attempt(const Cube__Attempt *attempt)
{
    return json_pack("{ss so ss ss ss si sI sb so* so* so*}", "id", attempt->id, "time",
                     field_from_time(attempt->time), "eventId", attempt->event_id, "eventType",
                     event_type_name(attempt->type), "sandboxId", attempt->sandbox_id, "number",
                     (int)attempt->number, "durationMs", (json_int_t)attempt->duration_ms,
                     "delivered", !*attempt->error, "status",
                     attempt->status ? json_integer(attempt->status) : NULL, "error",
                     *attempt->error ? json_text(attempt->error) : NULL, "retryAt",
                     attempt->retry_at ? field_from_time(attempt->retry_at) : NULL);
}

static bool list_attempts(struct api_request *request, struct error *err)
{
    struct page page;
    if (!page_read(request, &page, err))
        return false;
    Cube__AttemptQuery query = CUBE__ATTEMPT_QUERY__INIT;
    query.team = (char *)request->team;
    query.webhook_id = (char *)api_param(request, "webhookID");
    query.after = page.after;
    query.limit = page.limit;
    auto_message Cube__AttemptPage *found = NULL;
    if (!api_call(&cube__webhooks__descriptor, "Attempts", &query, &found, API_CALL_READ, err))
        return false;
    json_t *views = json_array();
    for (size_t i = 0; i < found->n_attempts; i++)
        json_array_append_new(views, view_attempt(found->attempts[i]));
    page_announce(request, found->next);
    return api_reply(request, 200, views);
}

/* A viewer may not read them, since a URL often holds a token. */
static const struct api_route routes[] = {
    {"GET", "/events/webhooks", API_WRITE, API_NO_BODY, list_webhooks},
    {"POST", "/events/webhooks", API_WRITE, API_JSON, create_webhook},
    {"GET", "/events/webhooks/{webhookID}", API_WRITE, API_NO_BODY, get_webhook},
    {"PATCH", "/events/webhooks/{webhookID}", API_WRITE, API_JSON, update_webhook},
    {"DELETE", "/events/webhooks/{webhookID}", API_WRITE, API_NO_BODY, delete_webhook},
    {"GET", "/events/webhooks/{webhookID}/attempts", API_WRITE, API_LIST, list_attempts},
};

void webhook_routes_add(void)
{
    api_add_routes(routes, ARRAY_SIZE(routes));
}
