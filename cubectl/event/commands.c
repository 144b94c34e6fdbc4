#include "cubectl/event/commands.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/event/event.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

#define WEBHOOKS "/events/webhooks"
#define TYPE_PREFIX "sandbox.lifecycle."

enum {
    EVENTS_MAX = 100,
    SECRET_SIZE = 65,
};

static bool show(const struct invocation *call, const char *path, const struct column *columns,
                 struct error *err)
{
    auto_json json_t *rows = NULL;
    if (!client_call("GET", path, NULL, &rows, err))
        return false;
    output_table(call, rows, columns);
    return true;
}

static bool list_events(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"TIME", "timestamp"},
                                            {"SANDBOX", "sandboxId"},
                                            {"EVENT", "type"},
                                            {"DATA", "eventData"},
                                            {0}};
    int64_t limit = EVENTS_MAX, offset = 0;
    if (!invocation_int(call, "limit", 1, EVENTS_MAX, &limit, err) ||
        !invocation_int(call, "offset", 0, INT32_MAX, &offset, err))
        return false;
    auto_free char *of = call->operand_count ? client_path("/%s", call->operands[0]) : xstrdup("");
    auto_free char *path =
        xasprintf("/events/sandboxes%s?limit=%d&offset=%d", of, (int)limit, (int)offset);
    return show(call, path, columns, err);
}

static bool read_secret(const char *file, json_t *settings, struct error *err)
{
    size_t size;
    auto_free char *text = file_read(file, 4 * KIB, &size, err);
    if (!text)
        return false;
    bool whole = strlen(text) == size;
    const char *unmarked = text_after(text, "\xef\xbb\xbf");
    const char *line = text_trim(unmarked ? (char *)unmarked : text);
    json_t *secret = whole && !strpbrk(line, "\r\n") ? json_string(line) : NULL;
    return json_object_set_new(settings, "signatureSecret", secret) == 0 ||
           error_set(err, ERROR_INVALID, "%s must hold one line of UTF-8 text", file);
}

static bool read_settings(const struct invocation *call, json_t *settings, struct error *err)
{
    json_t *types = json_array();
    const char *type;
    for (size_t i = 0; (type = invocation_option_at(call, "event", i)); i++) {
        auto_free char *name = xasprintf("%s%s", strchr(type, '.') ? "" : TYPE_PREFIX, type);
        json_array_append_new(types, json_text(name));
    }
    if (json_array_size(types) > 0)
        json_object_set(settings, "events", types);
    json_decref(types);

    const char *url = invocation_option(call, "url"),
               *file = invocation_option(call, "secret-file");
    if (url)
        json_object_set_new(settings, "url", json_text(url));
    return !file || read_secret(file, settings, err);
}

static bool create_webhook(struct invocation *call, struct error *err)
{
    char secret[SECRET_SIZE];
    random_hex(secret, sizeof secret);
    auto_json json_t *webhook = NULL,
                     *settings = json_pack("{so so ss s[]}", "name", json_text(call->operands[0]),
                                           "url", json_text(call->operands[1]), "signatureSecret",
                                           secret, "events");
    for (Cube__EventType type = 0; (int)type < EVENT_TYPE_COUNT; type++)
        json_array_append_new(json_object_get(settings, "events"),
                              json_string(event_type_name(type)));
    if (!read_settings(call, settings, err) ||
        !client_call("POST", WEBHOOKS, settings, &webhook, err))
        return false;
    bool made_here = !invocation_option(call, "secret-file");
    if (made_here)
        json_object_set_new(webhook, "signatureSecret", json_string(secret));
    output_field(call, webhook, "id");
    if (made_here && !call->json)
        printf("%s\n", secret);
    return true;
}

/* Releases `settings`. */
static bool patch_webhook(const struct invocation *call, json_t *settings, struct error *err)
{
    auto_json json_t *owned = settings, *webhook = NULL;
    auto_free char *path = client_path(WEBHOOKS "/%s", call->operands[0]);
    if (!read_settings(call, owned, err) || !client_call("PATCH", path, owned, &webhook, err))
        return false;
    if (call->json)
        output_json(webhook);
    return true;
}

static bool set_webhook(struct invocation *call, struct error *err)
{
    return patch_webhook(call, json_object(), err);
}

static bool disable_webhook(struct invocation *call, struct error *err)
{
    return patch_webhook(call, json_pack("{sb}", "enabled", false), err);
}

static bool enable_webhook(struct invocation *call, struct error *err)
{
    return patch_webhook(call, json_pack("{sb}", "enabled", true), err);
}

static bool list_webhooks(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"ID", "id"},           {"NAME", "name"},
                                            {"ENABLED", "enabled"}, {"URL", "url"},
                                            {"EVENTS", "events"},   {0}};
    return show(call, WEBHOOKS, columns, err);
}

static bool list_attempts(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"TIME", "time"},       {"SANDBOX", "sandboxId"},
                                            {"EVENT", "eventType"}, {"ATTEMPT", "number"},
                                            {"STATUS", "status"},   {"RETRY", "retryAt"},
                                            {"ERROR", "error"},     {0}};
    auto_free char *path = client_path(WEBHOOKS "/%s/attempts", call->operands[0]);
    return show(call, path, columns, err);
}

static bool delete_webhook(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path(WEBHOOKS "/%s", call->operands[0]);
    return client_call("DELETE", path, NULL, NULL, err);
}

static const struct command_option event_options[] = {
    {"limit", "N", "how many (default and limit: 100)"},
    {"offset", "N", "how many of the newest to pass over"},
    {0},
};

/* Creating takes all but the first. */
static const struct command_option webhook_options[] = {
    {"url", "URL", "where events go"},
    {"event", "TYPE", "created, updated, paused, resumed, checkpointed or killed; may be repeated"},
    {"secret-file", "FILE", "holds the secret that requests are signed with"},
    {0},
};

const struct command event_commands[] = {
    {"events", "[ID]", "List the newest lifecycle events, of the team or of a sandbox", list_events,
     event_options, "events --limit 20"},
    {"webhook create", "NAME URL", "Add a webhook; print its id, and a new secret unless given one",
     create_webhook, webhook_options + 1,
     "webhook create billing https://example.com/hook --event killed"},
    {"webhook list", "", "List webhooks", list_webhooks, NULL, "webhook list --json"},
    {"webhook set", "ID", "Change a webhook", set_webhook, webhook_options,
     "webhook set 0b5f4e1c-7d2a-4c39-8e61-52f0a9d3b7c4 --secret-file new.txt"},
    {"webhook disable", "ID", "Stop sending events to a webhook", disable_webhook, NULL,
     "webhook disable 0b5f4e1c-7d2a-4c39-8e61-52f0a9d3b7c4"},
    {"webhook enable", "ID", "Send it events again, from now on", enable_webhook, NULL,
     "webhook enable 0b5f4e1c-7d2a-4c39-8e61-52f0a9d3b7c4"},
    {"webhook attempts", "ID", "List the newest requests made to a webhook", list_attempts, NULL,
     "webhook attempts 0b5f4e1c-7d2a-4c39-8e61-52f0a9d3b7c4"},
    {"webhook delete", "ID", "Remove a webhook", delete_webhook, NULL,
     "webhook delete 0b5f4e1c-7d2a-4c39-8e61-52f0a9d3b7c4"},
    {0},
};
