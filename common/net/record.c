#include "common/net/record.h"

#include "common/base/clock.h"
#include "common/base/text.h"

static void set_optional(json_t *object, const char *name, const char *text)
{
    if (!text_empty(text))
        json_object_set_new(object, name, json_text(text));
}

json_t *network_record_to_json(const Cube__NetworkRecord *record)
{
    char time[CLOCK_TEXT_SIZE];
    json_t *object =
        json_pack("{ss ss sb ss sI sI}", "time", clock_format(record->time_ms, time), "protocol",
                  record->protocol, "allowed", record->allowed, "rule", record->rule, "sent",
                  (json_int_t)record->sent, "received", (json_int_t)record->received);
    set_optional(object, "host", record->host);
    set_optional(object, "address", record->address);
    if (record->port)
        json_object_set_new(object, "port", json_integer(record->port));
    if (record->open)
        json_object_set_new(object, "open", json_true());
    set_optional(object, "error", record->error);
    return object;
}

bool network_record_from_json(const json_t *object, Cube__NetworkRecord *record)
{
    cube__network_record__init(record);
    record->protocol = (char *)json_get_text(object, "protocol");
    record->host = (char *)json_get_text(object, "host");
    record->address = (char *)json_get_text(object, "address");
    record->rule = (char *)json_get_text(object, "rule");
    record->error = (char *)json_get_text(object, "error");
    record->port = (uint32_t)json_integer_value(json_object_get(object, "port"));
    record->sent = (uint64_t)json_integer_value(json_object_get(object, "sent"));
    record->received = (uint64_t)json_integer_value(json_object_get(object, "received"));
    record->allowed = json_is_true(json_object_get(object, "allowed"));
    record->open = json_is_true(json_object_get(object, "open"));
    return clock_parse(json_get_text(object, "time"), &record->time_ms);
}
