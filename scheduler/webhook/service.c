#include "scheduler/webhook/service.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/event/event.h"
#include "scheduler/journal/journal.h"
#include "scheduler/secret/vault.h"
#include "scheduler/webhook/courier.h"
#include "scheduler/webhook/outbound.h"

enum {
    WEBHOOKS_PER_TEAM = 10
};

/* `place` is the id of the last event that has had its first attempt, or needs none. */
static const char *const schema[] = {
    "CREATE TABLE webhooks ("
    "  id TEXT PRIMARY KEY, team TEXT NOT NULL REFERENCES teams, enabled INTEGER NOT NULL,"
    "  place INTEGER NOT NULL, record BLOB NOT NULL, sealed BLOB NOT NULL);"
    "CREATE INDEX webhooks_by_team ON webhooks (team);"
    "CREATE TABLE webhook_retries ("
    "  webhook TEXT NOT NULL REFERENCES webhooks ON DELETE CASCADE,"
    "  event INTEGER NOT NULL REFERENCES journal ON DELETE CASCADE,"
    "  attempts INTEGER NOT NULL, due INTEGER NOT NULL, PRIMARY KEY (event, webhook));"
    "CREATE INDEX webhook_retries_by_time ON webhook_retries (webhook, due)",
};

/* Changes are rare, and each reads before it writes. */
static struct task_mutex changing;

static Cube__Webhook *find(const char *team, const char *id, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT record FROM webhooks WHERE team = ? AND id = ?", team, id));
    Cube__Webhook *webhook =
        store_next(&rows) ? store_message(&rows, 0, &cube__webhook__descriptor) : NULL;
    if (store_done(&rows, err) && !webhook)
        error_format(err, ERROR_NOT_FOUND, "webhook %.64s was not found", id);
    return webhook;
}

static bool check_url(const char *url, struct error *err)
{
    struct target target;
    return outbound_parse(url, &target, err) && outbound_check(&target, err);
}

/* An empty secret stays as it is. One that has just been enabled starts from the next event. */
static bool save(Cube__Webhook *webhook, const char *secret, struct error *err)
{
    webhook->secret = "";
    ProtobufCBinaryData sealed = vault_seal(webhook->team, secret);
    const struct store_statement *statements[] = {
        SQL("INSERT INTO webhooks VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET"
            " enabled = ?3, place = iif(enabled, place, ?4), record = ?5,"
            " sealed = iif(?7, ?6, sealed)",
            webhook->id, webhook->team, webhook->enabled, journal_last_id(), sql_message(webhook),
            sql_blob(sealed.data, sealed.len), *secret != '\0'),
        SQL("DELETE FROM webhook_retries WHERE webhook = ? AND NOT ?", webhook->id,
            webhook->enabled),
    };
    bool saved = store_write_all(statements, ARRAY_SIZE(statements), NULL, err);
    free(sealed.data);
    courier_refresh(webhook->team, webhook->id);
    return saved;
}

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    Cube__Webhook webhook = *(const Cube__Webhook *)message;
    task_mutex_hold(&changing);
    int64_t count;
    if (!check_url(webhook.url, err) ||
        !store_read_int(SQL("SELECT count(*) FROM webhooks WHERE team = ?", webhook.team), &count,
                        err))
        return false;
    if (count >= WEBHOOKS_PER_TEAM)
        return error_set(err, ERROR_QUOTA, "team %s has its quota of %d webhooks", webhook.team,
                         WEBHOOKS_PER_TEAM);
    char id[UUID_TEXT_SIZE];
    /* A call that is sent again after a restart finds the same id, and makes no second one. */
    auto_free char *name = xasprintf("%s %s", webhook.team, rpc_idempotency_key(call));
    webhook.id = event_uuid(name, *rpc_idempotency_key(call) ? 0 : clock_wall_ns(), id);
    webhook.created_at = clock_wall_ms();
    return save(&webhook, webhook.secret, err) && rpc_reply(call, &webhook);
}

static bool serve_update(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__WebhookUpdate *update = message;
    const Cube__Webhook *given = update->webhook;
    if (!given)
        return error_set(err, ERROR_INVALID, "the request names no webhook");
    task_mutex_hold(&changing);
    auto_message Cube__Webhook *old = find(given->team, given->id, err);
    if (!old || (*given->url && !check_url(given->url, err)))
        return false;
    Cube__Webhook webhook = *old;
    webhook.name = *given->name ? given->name : old->name;
    webhook.url = *given->url ? given->url : old->url;
    webhook.types = given->types ? given->types : old->types;
    webhook.enabled = update->set_enabled ? given->enabled : old->enabled;
    return save(&webhook, given->secret, err) && rpc_reply(call, &webhook);
}

static bool serve_get(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__Webhook *wanted = message;
    auto_message Cube__Webhook *webhook = find(wanted->team, wanted->id, err);
    return webhook && rpc_reply(call, webhook);
}

static bool serve_delete(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call, (void)context;
    const Cube__Webhook *wanted = message;
    task_mutex_hold(&changing);
    auto_message Cube__Webhook *webhook = find(wanted->team, wanted->id, err);
    if (!webhook || !store_write(SQL("DELETE FROM webhooks WHERE id = ?", webhook->id), NULL, err))
        return false;
    courier_refresh(webhook->team, webhook->id);
    return true;
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__Webhook *wanted = message;
    auto_message Cube__WebhookList *list = xnew(Cube__WebhookList);
    cube__webhook_list__init(list);
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT record FROM webhooks WHERE team = ? ORDER BY rowid", wanted->team));
    for (Cube__Webhook *webhook;
         store_next(&rows) && (webhook = store_message(&rows, 0, &cube__webhook__descriptor));)
        array_append(list->webhooks, list->n_webhooks, webhook);
    return store_done(&rows, err) && rpc_reply(call, list);
}

static bool serve_attempts(struct rpc_call *call, const void *message, void *context,
                           struct error *err)
{
    (void)context;
    const Cube__AttemptQuery *query = message;
    auto_message Cube__Webhook *webhook = find(query->team, query->webhook_id, err);
    if (!webhook)
        return false;
    auto_message Cube__AttemptPage *page = xnew(Cube__AttemptPage);
    cube__attempt_page__init(page);
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT id, entry FROM journal INDEXED BY journal_by_subject"
                       " WHERE subject = ? AND log = 3 AND id < ? ORDER BY id DESC",
                       webhook->id, query->after ? query->after->time : INT64_MAX));
    int64_t last = 0;
    for (Cube__Attempt *attempt; page->n_attempts < query->limit && store_next(&rows) &&
                                 (attempt = store_message(&rows, 1, &cube__attempt__descriptor));) {
        last = store_int(&rows, 0);
        array_append(page->attempts, page->n_attempts, attempt);
    }
    page->next = store_next(&rows) ? journal_mark(last) : NULL;
    return store_done(&rows, err) && rpc_reply(call, page);
}

bool webhooks_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Create", serve_create}, {"Update", serve_update}, {"Get", serve_get},
        {"Delete", serve_delete}, {"List", serve_list},     {"Attempts", serve_attempts},
    };
    rpc_server_add(server, &cube__webhooks__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return store_migrate("webhook", schema, ARRAY_SIZE(schema), err) && courier_start(err);
}
