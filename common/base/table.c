#include "common/base/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum {
    BUCKETS_MIN = 16
};

static uint8_t secret[XXH3_SECRET_SIZE_MIN];

static void make_secret(void)
{
    random_bytes(secret, sizeof(secret));
}

static uint64_t hash_of(const char *key)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_secret);
    return XXH3_64bits_withSecret(key, strlen(key), secret, sizeof(secret));
}

/* The link that points to the key's entry, or the empty one at the end of its bucket. */
static struct table_entry **find(const struct table *table, const char *key, uint64_t hash)
{
    struct table_entry **link = &table->buckets[hash & (table->bucket_count - 1)];
    while (*link && ((*link)->hash != hash || !text_equal((*link)->key, key)))
        link = &(*link)->next;
    return link;
}

static void resize(struct table *table)
{
    size_t count = BUCKETS_MIN;
    while (count < 2 * table->count)
        count *= 2;
    struct table_entry **buckets = xcalloc(count, sizeof(struct table_entry *));
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
}

void *table_get(const struct table *table, const char *key)
{
    struct table_entry *entry = table->count ? *find(table, key, hash_of(key)) : NULL;
    return entry ? entry->value : NULL;
}

void *table_put(struct table *table, const char *key, void *value)
{
    /* It shrinks here, since a removal may come during a visit. */
    if (table->count >= table->bucket_count ||
        MAX(table->count, BUCKETS_MIN) * 4 < table->bucket_count)
        resize(table);
    uint64_t hash = hash_of(key);
    struct table_entry **link = find(table, key, hash);
    if (!*link) {
        size_t size = strlen(key) + 1;
        *link = xcalloc(1, sizeof(struct table_entry) + size);
        (*link)->hash = hash;
        memcpy((*link)->key, key, size);
        table->count++;
    }
    void *old = (*link)->value;
    (*link)->value = value;
    return old;
}

void *table_remove(struct table *table, const char *key)
{
    if (!table->count)
        return NULL;
    struct table_entry **link = find(table, key, hash_of(key)), *entry = *link;
    if (!entry)
        return NULL;
    void *value = entry->value;
    *link = entry->next;
    free(entry);
    if (--table->count == 0 && table->bucket_count > BUCKETS_MIN)
        table_clear(table, NULL);
    return value;
}

void table_clear(struct table *table, void (*release)(void *value))
{
    struct table old = *table;
    *table = (struct table){0};
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct table_entry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            if (release)
                release(entry->value);
            free(entry);
        }
    }
    free(old.buckets);
}

void *table_next(const struct table *table, struct table_cursor *cursor)
{
    while (!cursor->next && cursor->bucket < table->bucket_count)
        cursor->next = table->buckets[cursor->bucket++];
    struct table_entry *entry = cursor->next;
    if (!entry)
        return NULL;
    cursor->next = entry->next;
    return entry->value;
}
