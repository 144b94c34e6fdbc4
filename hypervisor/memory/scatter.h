/* A buffer in pieces, consumed from the front. The calls change `parts` and the array behind it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

struct scatter {
    struct iovec *parts;
    size_t count;
    size_t size; /* of all parts */
};

/* These three consume `size` bytes. If there are fewer they do nothing and return false. */
bool scatter_skip(struct scatter *scatter, size_t size);
bool scatter_take(struct scatter *scatter, void *out, size_t size);
/* NULL `data` puts zeros. */
bool scatter_put(struct scatter *scatter, const void *data, size_t size);

/* Drops whatever lies after the first `size` bytes. */
void scatter_limit(struct scatter *scatter, size_t size);

/* Fill or write out the next `size` bytes, and consume them. False with errno set; reading past the
 * end of the file is ENODATA. */
bool scatter_read_at(struct scatter *scatter, int fd, size_t size, uint64_t offset);
bool scatter_write_at(struct scatter *scatter, int fd, size_t size, uint64_t offset);
