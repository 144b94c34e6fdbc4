#include "api-gw/frame/field.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"

static bool all_strings(json_t *container)
{
    const char *key;
    size_t index;
    json_t *item;
    json_object_foreach (container, key, item) {
        if (!json_is_string(item))
            return false;
    }
    json_array_foreach (container, index, item) {
        if (!json_is_string(item))
            return false;
    }
    return true;
}

static bool check_value(json_t *value, const char *name, const struct field *field,
                        struct error *err)
{
    intmax_t min = field->min, max = field->max;
    intmax_t length = (intmax_t)json_string_length(value), number = json_integer_value(value);
    intmax_t items = (intmax_t)(json_array_size(value) + json_object_size(value));
    switch (field->type) {
    case FIELD_TEXT:
        return (json_is_string(value) && length >= min && length <= max) ||
               error_set(err, ERROR_INVALID, "%s must be a string of %jd to %jd bytes", name, min,
                         max);
    case FIELD_INT:
        return (json_is_integer(value) && number >= min && number <= max) ||
               error_set(err, ERROR_INVALID, "%s must be a whole number from %jd to %jd", name, min,
                         max);
    case FIELD_BOOL:
        return json_is_boolean(value) ||
               error_set(err, ERROR_INVALID, "%s must be true or false", name);
    case FIELD_OBJECT:
        return json_is_object(value) || error_set(err, ERROR_INVALID, "%s must be an object", name);
    case FIELD_ARRAY:
        return (json_is_array(value) && items <= max) ||
               error_set(err, ERROR_INVALID, "%s must be a list of at most %jd items", name, max);
    case FIELD_TEXT_LIST:
        return (json_is_array(value) && items <= max && all_strings(value)) ||
               error_set(err, ERROR_INVALID, "%s must be a list of at most %jd strings", name, max);
    case FIELD_TEXT_MAP:
        return (json_is_object(value) && items <= max && all_strings(value)) ||
               error_set(err, ERROR_INVALID, "%s must be an object of at most %jd strings", name,
                         max);
    default:
        return error_set(err, ERROR_INVALID, "the option %s is not supported by this server", name);
    }
}

static const struct field *find_field(const struct field *fields, size_t count, const char *name)
{
    static const struct field unknown = {.type = FIELD_REFUSED};
    for (size_t i = 0; i < count; i++) {
        if (text_equal(fields[i].name, name))
            return &fields[i];
    }
    return &unknown;
}

bool fields_check(json_t *object, const char *where, const struct field *fields, size_t count,
                  struct error *err)
{
    if (object && !json_is_object(object))
        return error_set(err, ERROR_INVALID, "%s must be an object", *where ? where : "the body");
    const char *dot = *where ? "." : "";
    for (void *at = json_object_iter(object), *next; at; at = next) {
        next = json_object_iter_next(object, at);
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        char name[256];
        text_format(name, sizeof name, "%s%s%s", where, dot, key);
        if (json_is_null(value))
            json_object_del(object, key);
        else if (!check_value(value, name, find_field(fields, count, key), err))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (fields[i].required && !json_object_get(object, fields[i].name))
            return error_set(err, ERROR_INVALID, "%s%s%s is required", where, dot, fields[i].name);
    }
    return true;
}

int64_t field_int(const json_t *object, const char *name, int64_t fallback)
{
    const json_t *value = json_object_get(object, name);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool field_bool(const json_t *object, const char *name, bool fallback)
{
    const json_t *value = json_object_get(object, name);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

Cube__Pair **field_to_pairs(const json_t *map, size_t *count)
{
    *count = json_object_size(map);
    Cube__Pair **pairs = xcalloc(*count + 1, sizeof(void *) + sizeof(Cube__Pair));
    Cube__Pair *storage = (Cube__Pair *)(pairs + *count);
    size_t at = 0;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)map, key, value) {
        Cube__Pair *pair = pairs[at] = &storage[at];
        cube__pair__init(pair);
        pair->key = (char *)key;
        pair->value = (char *)json_string_value(value);
        at++;
    }
    return pairs;
}

char **field_to_texts(const json_t *list, size_t *count)
{
    *count = json_array_size(list);
    char **texts = xcalloc(*count + 1, sizeof(char *));
    for (size_t i = 0; i < *count; i++)
        texts[i] = (char *)json_string_value(json_array_get(list, i));
    return texts;
}

json_t *field_from_pairs(Cube__Pair *const *pairs, size_t count)
{
    json_t *map = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(map, pairs[i]->key, json_text(pairs[i]->value));
    return map;
}

json_t *field_from_texts(char *const *texts, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_text(texts[i]));
    return list;
}

json_t *field_from_time(int64_t wall_ms)
{
    char text[CLOCK_TEXT_SIZE];
    return json_string(clock_format(wall_ms, text));
}
