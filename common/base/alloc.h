/* Allocation that ends the process when memory runs out. Bound a size that a client or guest chose
 * before it gets here. */
#pragma once

#include "common/base/macros.h"

#define allocates __attribute__((malloc, returns_nonnull))

allocates void *xmalloc(size_t size);
allocates void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *xreallocarray(void *old, size_t count, size_t size);
allocates void *xmemdup(const void *data, size_t size);
allocates char *xstrdup(const char *text);
allocates char *xstrndup(const char *text, size_t length);
allocates char *xasprintf(const char *format, ...) printf_like(1, 2);

/* One zeroed object. */
#define xnew(type) ((type *)xcalloc(1, sizeof(type)))

/* Appends to a heap array of `count` items, which starts as NULL and 0. */
#define array_append(array, count, item)                                                           \
    do {                                                                                           \
        __typeof__(*(array)) item_ = (item);                                                       \
        (array) = xreallocarray((array), (count) + 1, sizeof(__typeof__(item_)));                  \
        (array)[(count)++] = item_;                                                                \
    } while (0)
