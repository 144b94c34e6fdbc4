#include "nodelet/bundle/chunk.h"

#include <fcntl.h>
#include <zstd.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum {
    BLOCK_BYTES = 4096,
    BLOCKS = CHUNK_SPAN / BLOCK_BYTES,
    MAP_BYTES = BLOCKS / 8,
    FORM_MAX = MAP_BYTES + CHUNK_SPAN,
    COMPRESSION_LEVEL = 1,
};

struct form {
    size_t size;
    uint8_t bytes[FORM_MAX];
};

/* Adds the blocks from `start`, which begins one, to `end`. */
static bool read_run(int fd, off_t start, off_t end, struct form *form)
{
    static const uint8_t zeros[BLOCK_BYTES];
    size_t size = (size_t)(end - start), padded = roundup(size, BLOCK_BYTES);
    uint8_t *run = form->bytes + form->size;
    if (!file_read_at(fd, run, size, (uint64_t)start))
        return false;
    memset(run + size, 0, padded - size);
    for (size_t at = 0; at < padded; at += BLOCK_BYTES) {
        if (memcmp(run + at, zeros, BLOCK_BYTES) == 0)
            continue;
        setbit(form->bytes, ((size_t)start + at) % CHUNK_SPAN / BLOCK_BYTES);
        memmove(form->bytes + form->size, run + at, BLOCK_BYTES);
        form->size += BLOCK_BYTES;
    }
    return true;
}

static bool read_form(int fd, uint32_t index, struct form *form, struct error *err)
{
    memset(form->bytes, 0, MAP_BYTES);
    form->size = MAP_BYTES;
    /* Pages that were read ahead into a hole would count as data on some file systems. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    off_t at = (off_t)index * CHUNK_SPAN, limit = MIN(at + CHUNK_SPAN, lseek(fd, 0, SEEK_END));
    while (at < limit) {
        off_t data = lseek(fd, at, SEEK_DATA);
        if (data >= limit || (data < 0 && errno == ENXIO))
            break;
        off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
        at = MIN(roundup(hole, BLOCK_BYTES), limit);
        if (hole < 0 || !read_run(fd, data - data % BLOCK_BYTES, at, form))
            return error_from_errno(err, "read a file");
    }
    return limit >= 0 || error_from_errno(err, "read a file");
}

static bool is_chunk(const struct form *form, const Cube__BundleChunk *chunk)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, form->bytes, form->size);
    return text_equal(digest, chunk->digest);
}

static void add_chunk(Cube__BundleFile *file, uint32_t index, const struct form *form)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, form->bytes, form->size);
    Cube__BundleChunk chunk = CUBE__BUNDLE_CHUNK__INIT;
    chunk.index = index;
    chunk.digest = digest;
    chunk.size = (uint32_t)form->size;
    array_append(file->chunks, file->n_chunks, message_copy(&chunk));
}

Cube__BundleFile *chunk_describe(int fd, struct error *err)
{
    auto_free struct form *form = xmalloc(sizeof *form);
    auto_message Cube__BundleFile *file = xnew(Cube__BundleFile);
    cube__bundle_file__init(file);
    file->size = (uint64_t)lseek(fd, 0, SEEK_END);
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at = roundup(at + 1, CHUNK_SPAN)) {
        uint32_t index = (uint32_t)(at / CHUNK_SPAN);
        if (!read_form(fd, index, form, err))
            return NULL;
        if (form->size > MAP_BYTES)
            add_chunk(file, index, form);
    }
    if (errno != ENXIO) {
        error_format_errno(err, "read a file");
        return NULL;
    }
    file->digest = xmalloc(DIGEST_TEXT_SIZE);
    bundle_file_digest(file, file->digest);
    return take_pointer(&file);
}

bool chunk_export(int fd, const Cube__BundleChunk *chunk, ProtobufCBinaryData *object,
                  struct error *err)
{
    auto_free struct form *form = xmalloc(sizeof *form);
    if (!read_form(fd, chunk->index, form, err))
        return false;
    if (!is_chunk(form, chunk))
        return error_set(err, ERROR_CORRUPT, "it has changed since its checksum was taken");
    size_t room = ZSTD_compressBound(form->size);
    auto_free uint8_t *packed = xmalloc(room);
    size_t size = ZSTD_compress(packed, room, form->bytes, form->size, COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        return error_set(err, ERROR_INTERNAL, "compress: %s", ZSTD_getErrorName(size));
    *object = (ProtobufCBinaryData){size, take_pointer(&packed)};
    return true;
}

/* Whether it has as many blocks as bits, and all of them within the file. */
static bool fits(const struct form *form, off_t room)
{
    size_t count = 0;
    for (size_t i = 0; i < BLOCKS && form->size >= MAP_BYTES; i++) {
        if (isclr(form->bytes, i))
            continue;
        if ((off_t)i * BLOCK_BYTES >= room)
            return false;
        count++;
    }
    return form->size == MAP_BYTES + count * BLOCK_BYTES;
}

bool chunk_import(int fd, const Cube__BundleChunk *chunk, const ProtobufCBinaryData *object,
                  struct error *err)
{
    off_t start = (off_t)chunk->index * CHUNK_SPAN, room = lseek(fd, 0, SEEK_END) - start;
    auto_free struct form *form = xmalloc(sizeof *form);
    form->size = ZSTD_decompress(form->bytes, FORM_MAX, object->data, object->len);
    if (ZSTD_isError(form->size) || !is_chunk(form, chunk) || !fits(form, room))
        return error_set(err, ERROR_CORRUPT, "chunk %.64s is damaged: its checksum is wrong",
                         chunk->digest);
    const uint8_t *next = form->bytes + MAP_BYTES;
    for (size_t first = 0, end; first < BLOCKS; first = end + 1) {
        for (end = first; end < BLOCKS && isset(form->bytes, end);)
            end++;
        off_t from = (off_t)first * BLOCK_BYTES, to = MIN((off_t)end * BLOCK_BYTES, room);
        if (to > from && !file_write_at(fd, next, (size_t)(to - from), (uint64_t)(start + from)))
            return error_from_errno(err, "write a file");
        next += (end - first) * BLOCK_BYTES;
    }
    return true;
}
