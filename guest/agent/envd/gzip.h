/* gzip as a content coding, in both directions, as streams. */
#pragma once

#include "common/http/server.h"

/* Reads a request's body, inflated. */
struct gzip_reader *gzip_reader_new(struct http_exchange *exchange);
/* Up to `size` bytes: the count, 0 at the end, or -1. Damaged or cut data is ERROR_INVALID. */
ssize_t gzip_read(void *data, size_t size, void *reader, struct error *err);
/* Takes NULL. */
void gzip_reader_free(struct gzip_reader *reader);

/* Writes a reply's body, deflated. A write of no bytes ends it. */
struct gzip_writer *gzip_writer_new(struct http_exchange *exchange);
bool gzip_write(struct gzip_writer *writer, const void *data, size_t size, struct error *err);
/* Takes NULL. */
void gzip_writer_free(struct gzip_writer *writer);
