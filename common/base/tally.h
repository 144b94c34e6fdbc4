/* A count for each key, in a table that holds only those that are not zero. */
#pragma once

#include "common/base/table.h"

/* Zeroed is empty. */
struct tally {
    struct table counts;
};

size_t tally_of(const struct tally *tally, const char *key);
void tally_add(struct tally *tally, const char *key);
/* Undoes one tally_add. */
void tally_subtract(struct tally *tally, const char *key);
void tally_clear(struct tally *tally);
