#include "guest/agent/envd/gzip.h"

#include <zlib.h>

#include "common/base/alloc.h"

enum {
    BUFFER_SIZE = 64 << 10,
    GZIP_WINDOW_BITS = MAX_WBITS + 16,
    MEMORY_LEVEL = 8,
};

struct gzip_reader {
    struct http_exchange *exchange;
    z_stream stream;
    bool between_members;
    uint8_t buffer[BUFFER_SIZE];
};

struct gzip_writer {
    struct http_exchange *exchange;
    z_stream stream;
    uint8_t buffer[BUFFER_SIZE];
};

struct gzip_reader *gzip_reader_new(struct http_exchange *exchange)
{
    struct gzip_reader *reader = xnew(struct gzip_reader);
    reader->exchange = exchange;
    if (inflateInit2(&reader->stream, GZIP_WINDOW_BITS) != Z_OK)
        abort(); /* out of memory, as in xmalloc */
    return reader;
}

ssize_t gzip_read(void *data, size_t size, void *context, struct error *err)
{
    struct gzip_reader *reader = context;
    z_stream *stream = &reader->stream;
    stream->next_out = data;
    stream->avail_out = (uInt)size;
    for (;;) {
        if (reader->between_members && stream->avail_in > 0)
            inflateReset(stream);
        int result = inflate(stream, Z_NO_FLUSH);
        reader->between_members = result == Z_STREAM_END;
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            break;
        if (stream->avail_out < size)
            return (ssize_t)(size - stream->avail_out);
        if (stream->avail_in > 0)
            continue;

        ssize_t count = http_read(reader->exchange, reader->buffer, BUFFER_SIZE, err);
        if (count < 0 || (count == 0 && reader->between_members))
            return count;
        if (count == 0)
            break;
        stream->next_in = reader->buffer;
        stream->avail_in = (uInt)count;
    }
    error_format(err, ERROR_INVALID, "the body is not whole gzip data: %s",
                 stream->msg ? stream->msg : "it is cut short");
    return -1;
}

void gzip_reader_free(struct gzip_reader *reader)
{
    if (reader)
        inflateEnd(&reader->stream);
    free(reader);
}

struct gzip_writer *gzip_writer_new(struct http_exchange *exchange)
{
    struct gzip_writer *writer = xnew(struct gzip_writer);
    writer->exchange = exchange;
    if (deflateInit2(&writer->stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        abort(); /* out of memory, as in xmalloc */
    return writer;
}

bool gzip_write(struct gzip_writer *writer, const void *data, size_t size, struct error *err)
{
    z_stream *stream = &writer->stream;
    stream->next_in = (Bytef *)data;
    stream->avail_in = (uInt)size;
    do {
        stream->next_out = writer->buffer;
        stream->avail_out = BUFFER_SIZE;
        deflate(stream, size > 0 ? Z_NO_FLUSH : Z_FINISH);
        size_t made = BUFFER_SIZE - stream->avail_out;
        if (made > 0 && !http_write(writer->exchange, writer->buffer, made, err))
            return false;
    } while (stream->avail_out == 0);
    return true;
}

void gzip_writer_free(struct gzip_writer *writer)
{
    if (writer)
        deflateEnd(&writer->stream);
    free(writer);
}
