#include "common/base/tally.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"

size_t tally_of(const struct tally *tally, const char *key)
{
    const size_t *count = table_get(&tally->counts, key);
    return count ? *count : 0;
}

void tally_add(struct tally *tally, const char *key)
{
    size_t *count = table_get(&tally->counts, key);
    if (!count)
        table_put(&tally->counts, key, count = xnew(size_t));
    ++*count;
}

void tally_subtract(struct tally *tally, const char *key)
{
    size_t *count = table_get(&tally->counts, key);
    if (--*count == 0)
        free(table_remove(&tally->counts, key));
}

void tally_clear(struct tally *tally)
{
    table_clear(&tally->counts, free);
}
