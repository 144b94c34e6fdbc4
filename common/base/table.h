/* A hash map from strings to pointers, keyed per process so that clients cannot aim collisions. It
 * copies keys and never frees values. A zeroed struct table is empty and ready. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table_entry {
    struct table_entry *next;
    uint64_t hash;
    void *value;
    char key[];
};

struct table {
    struct table_entry **buckets;
    size_t bucket_count, count;
};

struct table_cursor {
    size_t bucket;
    struct table_entry *next;
};

void *table_get(const struct table *table, const char *key);
/* Both return the value that the key had, or NULL. */
void *table_put(struct table *table, const char *key, void *value);
void *table_remove(struct table *table, const char *key);
/* Empties the table. `release` is called on each value unless it is NULL. */
void table_clear(struct table *table, void (*release)(void *value));

/* The next value, or NULL at the end. The cursor starts zeroed. */
void *table_next(const struct table *table, struct table_cursor *cursor);

/* Visits every value, in no order, in a variable declared by the caller. The body may remove the
 * current entry; it must make no other change and must not wait. */
#define table_foreach(variable, table)                                                             \
    for (struct table_cursor cursor_ = {0}; ((variable) = table_next((table), &cursor_));)
