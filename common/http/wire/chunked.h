/* Removes the chunked transfer coding. Extensions and trailers are dropped. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

enum {
    CHUNKED_FRAMING_MAX = 16 << 10 /* bytes between two runs of data, or after the last */
};

enum chunked_state {
    CHUNKED_SIZE_START,
    CHUNKED_SIZE,
    CHUNKED_EXTENSION,
    CHUNKED_DATA,
    CHUNKED_DATA_END,
    CHUNKED_TRAILER_START,
    CHUNKED_TRAILER,
    CHUNKED_DONE,
};

/* Zeroed is the start of a body. */
struct chunked {
    enum chunked_state state;
    bool line_ending; /* a CR was seen, and `state` applies after its LF */
    uint64_t left;    /* of the chunk */
    size_t framing;
};

/* Decodes `size` bytes in place. Returns how many bytes of data they now start with, or -1. *used
 * is less than `size` only when the body has ended; the bytes after it are untouched. */
ssize_t chunked_decode(struct chunked *chunked, char *bytes, size_t size, size_t *used,
                       struct error *err);

static inline bool chunked_done(const struct chunked *chunked)
{
    return chunked->state == CHUNKED_DONE && !chunked->line_ending;
}
