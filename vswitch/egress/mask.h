/* Overwrites given texts in a stream with as many asterisks, however the stream is cut up. Its time
 * is linear in the stream, whatever that and the texts hold.
 *
 * A reader can see how much is held back, so that must not tell how near the stream came to a text.
 * It is the last line, as far as the longest text could reach. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeroed has no texts. */
struct mask {
    struct mask_text *texts;
    size_t count, longest;
    bool spans_lines; /* a text has a line feed */
    /* Its first `released` bytes have been returned, and the rest are held back. */
    char *buffer;
    size_t size, released;
};

/* Before the first bytes. The text, which is not empty, is copied. */
void mask_add(struct mask *mask, const char *text);
void mask_clear(struct mask *mask);

/* With one text at least. Takes the next *size bytes, or none at the end. Returns what can be
 * passed on, which is valid until the next call, with its size in *size. */
const char *mask_filter(struct mask *mask, const void *data, size_t *size);
