/* Reads multipart/form-data (RFC 7578) as a stream, in constant memory. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

enum {
    MULTIPART_BOUNDARY_MAX = 200,
    MULTIPART_HEAD_MAX = 16 << 10, /* the header fields of one part */
};

/* Up to `size` bytes: the count, 0 at the end, or -1. */
typedef ssize_t multipart_source(void *data, size_t size, void *context, struct error *err);

struct multipart_part {
    const char *name, *filename; /* NULL where the part has none */
};

/* NULL if the Content-Type names no usable boundary. */
struct multipart *multipart_new(const char *content_type, multipart_source *source, void *context,
                                struct error *err);
void multipart_free(struct multipart *form);

/* Passes over the rest of the current part. *part is NULL after the last, and else lasts until the
 * next call. A form that is malformed or cut short is ERROR_INVALID. */
bool multipart_next(struct multipart *form, const struct multipart_part **part, struct error *err);
/* A multipart_source for the content of the current part. */
ssize_t multipart_read(void *data, size_t size, void *form, struct error *err);
