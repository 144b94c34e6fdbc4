#pragma once

#include "common/base/json.h"
#include "cubectl/frame/command.h"

struct column {
    const char *heading; /* "ID" */
    const char *key;     /* of each row's object */
};

/* An array of objects: as it is for --json, else as a table. `columns` ends with an empty one. */
void output_table(const struct invocation *call, const json_t *rows, const struct column *columns);
/* An object: as it is for --json, else only the string under `key`, for scripts to capture. */
void output_field(const struct invocation *call, const json_t *object, const char *key);
void output_json(const json_t *value);
/* Users' text, with what could steer a terminal shown as '?'. `lines` lets newlines through. */
void output_text(FILE *out, const char *text, bool lines);
/* For each resource in the row's "usage", adds "USED/LIMIT" under the resource's name. */
void output_add_shares(json_t *row, const char *limits);
