#include "api-gw/frame/audit.h"

#include "api-gw/frame/auth.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/rate.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/metrics/metric.h"
#include "proto/ledger.pb-c.h"

enum {
    GATHER_MS = 100,
    RETRY_MS = 1000,
    BATCH_MAX = 1000,
    WAITING_MAX = 20000,
    /* For each team, and for all unknown keys together. */
    REFUSALS_PER_SECOND = 20,
    /* So that a batch always fits in a call. */
    TEXT_MAX = 300,
    DETAIL_MAX = 2048,
    BATCH_ID_SIZE = 33,
};

METRIC(dropped, COUNTER, "cube_audit_dropped_total",
       "Audit entries lost because too many were waiting for the scheduler.");

struct refusals {
    struct rate rate;
    uint64_t skipped;
};

static struct table refusals_by_team;
static Cube__AuditEntry **waiting;
static size_t waiting_count;
static uint64_t stored_count, failure_count;
static size_t flushers;
static bool sending;
static struct task_signal hurry, progressed;

static bool send_batch(char *id, size_t count, struct error *err)
{
    /* `waiting` can move while the call is in progress. */
    auto_free Cube__AuditEntry **entries = xmemdup(waiting, count * sizeof(void *));
    Cube__AuditBatch batch = CUBE__AUDIT_BATCH__INIT;
    batch.id = id;
    batch.entries = entries;
    batch.n_entries = count;
    return api_call(&cube__ledger__descriptor, "AddAudit", &batch, NULL,
                    &(struct rpc_options){.idempotency_key = id}, err);
}

static void send_waiting(void *unused)
{
    (void)unused;
    log_set_request_id("");
    while (waiting_count > 0) {
        if (flushers == 0 && waiting_count < BATCH_MAX)
            task_signal_wait(&hurry, GATHER_MS);
        size_t count = MIN(waiting_count, BATCH_MAX);
        char id[BATCH_ID_SIZE];
        random_hex(id, sizeof id);
        struct error err;
        for (bool first = true; !send_batch(id, count, &err); first = false) {
            if (first)
                log_warn("audit entries are waiting: %s", err.message);
            failure_count++;
            task_signal_notify(&progressed);
            task_signal_wait(&hurry, RETRY_MS);
        }
        for (size_t i = 0; i < count; i++)
            message_free(waiting[i]);
        waiting_count -= count;
        memmove(waiting, waiting + count, waiting_count * sizeof(void *));
        stored_count += count;
        task_signal_notify(&progressed);
    }
    sending = false;
}

void audit_flush(void)
{
    uint64_t wanted = stored_count + waiting_count, failures = failure_count;
    flushers++;
    task_signal_notify(&hurry);
    while (stored_count < wanted && failure_count == failures)
        task_signal_wait(&progressed, TASK_FOREVER);
    flushers--;
}

static void enqueue(const Cube__AuditEntry *entry)
{
    metric_add(&dropped, waiting_count >= WAITING_MAX, NULL);
    if (waiting_count >= WAITING_MAX) {
        log_warn("not in the audit log: %s %s by key %s of team %s: %u", entry->method, entry->path,
                 entry->key_id, entry->key_team, entry->status);
        return;
    }
    array_append(waiting, waiting_count, message_copy(entry));
    if (!sending)
        task_start(send_waiting, NULL);
    sending = true;
}

/* So that a flood of them cannot fill the disk. */
static bool admit_refusal(Cube__AuditEntry *entry)
{
    struct refusals *refusals = table_get(&refusals_by_team, entry->team);
    if (!refusals)
        table_put(&refusals_by_team, entry->team, refusals = xnew(struct refusals));
    if (!rate_take(&refusals->rate, REFUSALS_PER_SECOND, clock_monotonic_ns())) {
        refusals->skipped++;
        return false;
    }
    entry->skipped = refusals->skipped;
    refusals->skipped = 0;
    return true;
}

static bool is_wanted(const struct api_request *request, int status)
{
    return status == 401 || status == 403 || status == 429 ||
           (request->route->access != API_PUBLIC && !text_equal(request->route->method, "GET"));
}

static const char *made_object(const json_t *reply)
{
    static const char *const names[] = {"id",       "sandboxID",  "secretID", "snapshotID",
                                        "volumeID", "templateID", "teamID"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (*json_get_text(reply, names[i]))
            return json_get_text(reply, names[i]);
    }
    return "";
}

static char *bounded(const char *text)
{
    return text_to_utf8(text, strnlen(text, TEXT_MAX));
}

void audit_answer(struct api_request *request, int status, const json_t *reply, const char *failure)
{
    if (!request->route || request->audit.done || !is_wanted(request, status))
        return;
    request->audit.done = true;
    const struct http_request *http = http_request(request->http);
    const struct identity *caller = request->caller;
    bool refused = status >= 400;
    auto_free char *path = bounded(http->path), *message = bounded(failure ? failure : "");
    auto_free char *detail =
        request->audit.detail ? json_dumps(request->audit.detail, JSON_COMPACT) : NULL;

    Cube__AuditEntry entry = CUBE__AUDIT_ENTRY__INIT;
    entry.time = clock_wall_ms();
    entry.team = (char *)(request->audit.team && !refused ? request->audit.team : caller->team);
    entry.key_id = (char *)caller->key_id;
    entry.key_name = (char *)caller->key_name;
    entry.key_team = (char *)caller->team;
    entry.address = (char *)http->peer;
    entry.request_id = (char *)log_request_id();
    entry.method = (char *)request->route->method;
    entry.path = path;
    entry.status = (uint32_t)status;
    entry.object = (char *)made_object(reply);
    entry.detail = !detail ? "" : strlen(detail) <= DETAIL_MAX ? detail : "{\"tooLarge\":true}";
    entry.message = message;
    if (refused && !admit_refusal(&entry))
        return;
    enqueue(&entry);
    if (!refused && request->route->access >= API_ADMIN)
        audit_flush();
}
