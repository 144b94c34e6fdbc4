/* Lifecycle events in E2B's two forms. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "proto/event.pb-c.h"

enum {
    EVENT_TYPE_COUNT = CUBE__EVENT_TYPE__EVENT_KILLED + 1,
    EVENT_TYPES_ALL = (1 << EVENT_TYPE_COUNT) - 1,
    UUID_TEXT_SIZE = 37,
};

enum event_form {
    EVENT_FOR_API,     /* sandboxId */
    EVENT_FOR_WEBHOOK, /* sandbox_id */
};

/* "sandbox.lifecycle.created" */
const char *event_type_name(Cube__EventType type);
/* Adds the type of this name to a set. */
bool event_type_add(uint32_t *types, const char *name, struct error *err);

/* The UUID that always stands for this name and number. Returns `text`. */
char *event_uuid(const char *name, int64_t number, char text[UUID_TEXT_SIZE]);
json_t *event_to_json(const Cube__Event *event, enum event_form form);
