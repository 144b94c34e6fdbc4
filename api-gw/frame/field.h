/* Checks a client's JSON against a table, and converts what several routes share. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "proto/rpc.pb-c.h"

enum field_type {
    FIELD_TEXT, /* `min` to `max` bytes */
    FIELD_INT,  /* from `min` to `max` */
    FIELD_BOOL,
    FIELD_OBJECT,    /* the caller checks its content */
    FIELD_ARRAY,     /* at most `max` items, which the caller checks */
    FIELD_TEXT_LIST, /* at most `max` strings */
    FIELD_TEXT_MAP,  /* an object of at most `max` strings */
    FIELD_REFUSED,   /* an option of E2B's that is not honoured here */
};

struct field {
    const char *name;
    enum field_type type;
    int64_t min, max;
    bool required;
};

/* Fails with ERROR_INVALID and the field's name if `object` has a field that is not in the table,
 * lacks a required one, or has a wrong value. A null counts as absent and is removed. `where` is
 * the object's own name for messages, "network" for example, or "" for the body. A NULL `object` is
 * an empty one. */
bool fields_check(json_t *object, const char *where, const struct field *fields, size_t count,
                  struct error *err);

/* The value of a checked field, or `fallback` if it is absent. */
int64_t field_int(const json_t *object, const char *name, int64_t fallback);
bool field_bool(const json_t *object, const char *name, bool fallback);

/* A checked FIELD_TEXT_MAP or FIELD_TEXT_LIST, or NULL, as a repeated field. The result is one
 * allocation, to free(), that borrows the strings from the JSON. */
Cube__Pair **field_to_pairs(const json_t *map, size_t *count);
char **field_to_texts(const json_t *list, size_t *count);

json_t *field_from_pairs(Cube__Pair *const *pairs, size_t count);
json_t *field_from_texts(char *const *texts, size_t count);
/* An RFC 3339 string. */
json_t *field_from_time(int64_t wall_ms);
