#include "common/bundle/manifest.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

enum {
    NAME_LENGTH_MAX = 128
};

bool bundle_check_path(const char *path, struct error *err)
{
    auto_free char *copy = xstrdup(path);
    size_t depth = 0;
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (++depth > BUNDLE_DEPTH_MAX || !text_is_name(part, NAME_LENGTH_MAX))
            return error_set(err, ERROR_CORRUPT, "a bundle cannot hold the path \"%.200s\"", path);
    return true;
}

void bundle_file_digest(const Cube__BundleFile *file, char digest[DIGEST_TEXT_SIZE])
{
    char line[DIGEST_TEXT_SIZE + 32];
    struct digest *sum = digest_new();
    text_format(line, sizeof line, "%" PRIu64, file->size);
    digest_add_text(sum, line);
    for (size_t i = 0; i < file->n_chunks; i++) {
        text_format(line, sizeof line, "%u %s", file->chunks[i]->index, file->chunks[i]->digest);
        digest_add_text(sum, line);
    }
    digest_finish(sum, digest);
}

static bool is_digest(const char *text)
{
    return strspn(text, "0123456789abcdef") == DIGEST_TEXT_SIZE - 1 && !text[DIGEST_TEXT_SIZE - 1];
}

bool bundle_check_file(const Cube__BundleFile *file, struct error *err)
{
    if (!bundle_check_path(file->path, err))
        return false;
    bool whole = file->size <= INT64_MAX;
    for (size_t i = 0; i < file->n_chunks; i++) {
        const Cube__BundleChunk *chunk = file->chunks[i];
        whole &= is_digest(chunk->digest) && (uint64_t)chunk->index * CHUNK_SPAN < file->size &&
                 (i == 0 || chunk->index > file->chunks[i - 1]->index);
    }
    char digest[DIGEST_TEXT_SIZE];
    bundle_file_digest(file, digest);
    return (whole && text_equal(digest, file->digest)) ||
           error_set(err, ERROR_CORRUPT, "the manifest's entry for %s is damaged", file->path);
}

bool bundle_check(const Cube__Bundle *bundle, struct error *err)
{
    if (bundle->version != BUNDLE_FORMAT)
        return error_set(err, ERROR_CORRUPT,
                         "the manifest has format %u, and this release reads %d", bundle->version,
                         BUNDLE_FORMAT);
    if (bundle->n_files == 0 || bundle->n_files > BUNDLE_FILES_MAX)
        return error_set(err, ERROR_CORRUPT, "the manifest lists %zu files", bundle->n_files);
    for (size_t i = 0; i < bundle->n_files; i++)
        if (!bundle_check_file(bundle->files[i], err))
            return false;
    return true;
}
