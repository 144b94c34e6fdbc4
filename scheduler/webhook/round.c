#include "scheduler/webhook/round.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/event/event.h"
#include "common/loop/slots.h"
#include "common/metrics/metric.h"
#include "scheduler/journal/journal.h"
#include "scheduler/secret/vault.h"
#include "scheduler/webhook/post.h"

enum {
    /* With pauses of 1, 4, 16 and so on seconds between them, they take a day. */
    ATTEMPTS_MAX = 10,
    FIRST_PAUSE_MS = 1000,
    ROUNDS_AT_ONCE = 256,
};

METRIC(outcomes, COUNTER, "cube_webhook_attempts_total", "Requests to webhooks.", "outcome");

struct delivery {
    const struct round *round;
    const struct parcel *parcel;
    Cube__Attempt attempt;
    char id[UUID_TEXT_SIZE], event_id[UUID_TEXT_SIZE];
    char error[256];
};

static struct slots rounds = {.limit = ROUNDS_AT_ONCE};

void round_clear(struct round *round)
{
    message_free(round->webhook);
    free(round->sealed);
    for (size_t i = 0; i < round->count; i++)
        message_free(round->parcels[i].event);
}

static bool send_parcel(struct delivery *delivery, struct error *err)
{
    const struct round *round = delivery->round;
    const Cube__Webhook *webhook = round->webhook;
    auto_free char *secret = vault_unseal(webhook->team, round->sealed, round->sealed_size, err);
    auto_json json_t *event = event_to_json(delivery->parcel->event, EVENT_FOR_WEBHOOK);
    auto_free char *body = json_dumps(event, JSON_COMPACT);
    return secret &&
           post_send(&(struct post){webhook->url, secret, webhook->id, delivery->id, body},
                     &delivery->attempt.status, err);
}

static void deliver(void *argument)
{
    struct delivery *delivery = argument;
    const Cube__Event *event = delivery->parcel->event;
    Cube__Attempt *attempt = &delivery->attempt;
    cube__attempt__init(attempt);
    attempt->time = clock_wall_ms();
    attempt->event_id = event_uuid(event->team, event->id, delivery->event_id);
    attempt->id = event_uuid(attempt->event_id, clock_wall_ns(), delivery->id);
    attempt->type = event->type;
    attempt->sandbox_id = event->sandbox_id;
    attempt->number = delivery->parcel->attempts + 1;
    attempt->error = delivery->error;

    struct error err;
    int64_t began = clock_monotonic_ms();
    bool delivered = send_parcel(delivery, &err);
    attempt->duration_ms = clock_monotonic_ms() - began;
    if (!delivered)
        text_copy(delivery->error, sizeof delivery->error, err.message);
    if (!delivered && attempt->number < ATTEMPTS_MAX)
        attempt->retry_at =
            clock_wall_ms() + ((int64_t)FIRST_PAUSE_MS << 2 * (attempt->number - 1));
    metric_add(&outcomes, delivered, LABELS("delivered"));
    metric_add(&outcomes, attempt->retry_at != 0, LABELS("failed"));
    metric_add(&outcomes, !delivered && !attempt->retry_at, LABELS("abandoned"));
}

/* The webhook may have been disabled or removed, and the event dropped, since the round began. */
static struct store_statement note_retry(const char *webhook, const struct delivery *delivery)
{
    int64_t event = delivery->parcel->event->id;
    if (!delivery->attempt.retry_at)
        return *SQL("DELETE FROM webhook_retries WHERE webhook = ? AND event = ?", webhook, event);
    return *SQL("REPLACE INTO webhook_retries SELECT w.id, j.id, ?, ? FROM webhooks w, journal j"
                " WHERE w.id = ? AND enabled AND j.id = ?",
                delivery->attempt.number, delivery->attempt.retry_at, webhook, event);
}

static bool store_outcome(const struct round *round, const struct delivery *deliveries,
                          struct error *err)
{
    const Cube__Webhook *webhook = round->webhook;
    struct store_statement statements[2 * ROUND_MAX + 1] = {
        *SQL("UPDATE webhooks SET place = max(place, ?) WHERE id = ?", round->place, webhook->id)};
    size_t count = 1;
    for (size_t i = 0; i < round->count; i++) {
        statements[count++] = note_retry(webhook->id, &deliveries[i]);
        statements[count++] =
            journal_append(JOURNAL_ATTEMPTS, webhook->team, 0, webhook->id, &deliveries[i].attempt);
    }
    const struct store_statement *list[ARRAY_SIZE(statements)];
    for (size_t i = 0; i < count; i++)
        list[i] = &statements[i];
    return store_write_all(list, count, NULL, err);
}

bool round_deliver(const struct round *round, struct error *err)
{
    struct delivery deliveries[ROUND_MAX];
    struct task_group group = {0};
    slots_take(&rounds, round->webhook->team, TASK_FOREVER);
    for (size_t i = 0; i < round->count; i++) {
        deliveries[i] = (struct delivery){.round = round, .parcel = &round->parcels[i]};
        task_group_start(&group, deliver, &deliveries[i]);
    }
    task_group_wait(&group);
    slots_give_back(&rounds, round->webhook->team);
    return store_outcome(round, deliveries, err);
}
