#include "common/event/event.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/tls/digest.h"

static const struct {
    const char *name, *label;
} types[EVENT_TYPE_COUNT] = {
    [CUBE__EVENT_TYPE__EVENT_CREATED] = {"sandbox.lifecycle.created", "create"},
    [CUBE__EVENT_TYPE__EVENT_UPDATED] = {"sandbox.lifecycle.updated", "update"},
    [CUBE__EVENT_TYPE__EVENT_PAUSED] = {"sandbox.lifecycle.paused", "pause"},
    [CUBE__EVENT_TYPE__EVENT_RESUMED] = {"sandbox.lifecycle.resumed", "resume"},
    [CUBE__EVENT_TYPE__EVENT_CHECKPOINTED] = {"sandbox.lifecycle.checkpointed", "checkpoint"},
    [CUBE__EVENT_TYPE__EVENT_KILLED] = {"sandbox.lifecycle.killed", "kill"},
};

/* A type from a later release is shown as an update. */
static size_t known(Cube__EventType type)
{
    return (size_t)type < EVENT_TYPE_COUNT ? (size_t)type : CUBE__EVENT_TYPE__EVENT_UPDATED;
}

const char *event_type_name(Cube__EventType type)
{
    return types[known(type)].name;
}

bool event_type_add(uint32_t *set, const char *name, struct error *err)
{
    for (unsigned i = 0; i < EVENT_TYPE_COUNT; i++) {
        if (text_equal(types[i].name, name)) {
            *set |= 1U << i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "'%.64s' is not an event type: they are sandbox.lifecycle. and then created, "
                     "updated, paused, resumed, checkpointed or killed",
                     name);
}

char *event_uuid(const char *name, int64_t number, char text[UUID_TEXT_SIZE])
{
    auto_free char *source = xasprintf("%s %jd", name, (intmax_t)number);
    char hex[DIGEST_TEXT_SIZE];
    digest_text(hex, source, strlen(source));
    text_format(text, UUID_TEXT_SIZE, "%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 12,
                hex + 15, hex + 18);
    return text;
}

static json_t *time_text(int64_t wall_ms)
{
    char text[CLOCK_TEXT_SIZE];
    return json_string(clock_format(wall_ms, text));
}

static void set_unless_empty(json_t *object, const char *key, const char *text)
{
    if (*text)
        json_object_set_new(object, key, json_text(text));
}

static json_t *event_data(const Cube__Event *event)
{
    json_t *metadata = json_object(), *data = json_pack("{so}", "sandbox_metadata", metadata);
    for (size_t i = 0; i < event->n_metadata; i++)
        json_object_set_new(metadata, event->metadata[i]->key,
                            json_text(event->metadata[i]->value));
    if (event->run)
        json_object_set_new(
            data, "execution",
            json_pack("{so sI sI sI}", "started_at", time_text(event->running_since), "vcpu_count",
                      (json_int_t)event->run->cpus, "memory_mb", (json_int_t)event->run->memory_mib,
                      "execution_time", (json_int_t)event->run->duration_ms));
    if (event->deadline)
        json_object_set_new(data, "set_timeout", time_text(event->deadline));
    set_unless_empty(data, "kill_reason", event->kill_reason);
    set_unless_empty(data, "lost", event->cause);
    set_unless_empty(data, "snapshot_id", event->snapshot_id);
    return data;
}

json_t *event_to_json(const Cube__Event *event, enum event_form form)
{
    char id[UUID_TEXT_SIZE], execution[UUID_TEXT_SIZE];
    event_uuid(event->team, event->id, id);
    event_uuid(event->sandbox_id, event->running_since, execution);
    const struct {
        const char *names[2];
        json_t *value;
    } fields[] = {
        {{"id", "id"}, json_string(id)},
        {{"version", "version"}, json_string("v2")},
        {{"type", "type"}, json_string(event_type_name(event->type))},
        {{"timestamp", "timestamp"}, time_text(event->time)},
        {{"eventCategory", "event_category"}, json_string("lifecycle")},
        {{"eventLabel", "event_label"}, json_string(types[known(event->type)].label)},
        {{"eventData", "event_data"}, event_data(event)},
        {{"sandboxId", "sandbox_id"}, json_text(event->sandbox_id)},
        {{"sandboxExecutionId", "sandbox_execution_id"}, json_string(execution)},
        {{"sandboxTemplateId", "sandbox_template_id"}, json_text(event->template_id)},
        {{"sandboxBuildId", "sandbox_build_id"}, json_text(event->build_id)},
        {{"sandboxTeamId", "sandbox_team_id"}, json_text(event->team)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        json_object_set_new(object, fields[i].names[form], fields[i].value);
    return object;
}
