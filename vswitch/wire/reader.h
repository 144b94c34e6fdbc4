/* Reads bytes that a guest or a stranger wrote. A read past the end gives zero or nothing and marks
 * the reader as failed, so a parser need only check once, at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct reader {
    const uint8_t *data;
    size_t size; /* what is left */
    bool failed;
};

/* The next `size` bytes, as a reader of their own. */
static inline struct reader reader_take(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->size) {
        *reader = (struct reader){.data = reader->data, .failed = true};
        return *reader;
    }
    struct reader part = {.data = reader->data, .size = size};
    reader->data += size;
    reader->size -= size;
    return part;
}

/* A number of one to four bytes, the most significant first. */
static inline uint32_t reader_number(struct reader *reader, size_t width)
{
    struct reader bytes = reader_take(reader, width);
    uint32_t value = 0;
    for (size_t i = 0; i < bytes.size; i++)
        value = value << 8 | bytes.data[i];
    return value;
}

/* A length of `width` bytes, and then that many. */
static inline struct reader reader_block(struct reader *reader, size_t width)
{
    return reader_take(reader, reader_number(reader, width));
}
