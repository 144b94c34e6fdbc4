#include <ctype.h>

#include "common/base/alloc.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/envd/gzip.h"
#include "guest/agent/envd/multipart.h"
#include "guest/agent/file/entry.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/sparse.h"
#include "guest/agent/file/staging.h"
#include "guest/agent/system/identity.h"

#define METADATA_HEADER "X-Metadata-"

enum {
    PIECE_SIZE = 512 << 10,
    FILES_MAX = 10000, /* in one form, or composed into one */
    COMPOSE_BODY_MAX = 1 << 20,
    XATTR_NAME_LENGTH_MAX = 255,
};

struct upload {
    struct account account;
    json_t *metadata;
    json_t *written;    /* the reply */
    struct table paths; /* a set */
    struct gzip_reader *inflated;
    bool sparse;
    /* The file in progress, and its next piece. */
    char path[PATH_MAX];
    struct staging staging;
    char *piece;
    size_t piece_size;
    bool last;
};

static void end_upload(struct upload *upload)
{
    json_decref(upload->metadata);
    json_decref(upload->written);
    table_clear(&upload->paths, NULL);
    gzip_reader_free(upload->inflated);
    free(upload->piece);
}

static bool is_printable(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

static bool read_metadata(const struct http_headers *headers, json_t *metadata, struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < headers->count; i++) {
        const struct http_field *field = &headers->fields[i];
        if (strncasecmp(field->name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        auto_free char *key = xstrdup(field->name + strlen(METADATA_HEADER));
        for (char *c = key; *c; c++)
            *c = (char)tolower(*c);
        if (!*key || json_object_get(metadata, key))
            continue;
        size_t name_length = strlen(ENTRY_METADATA_PREFIX) + strlen(key);
        total += name_length + strlen(field->value);
        if (name_length > XATTR_NAME_LENGTH_MAX || !is_printable(field->value))
            return error_set(err, ERROR_INVALID,
                             "invalid metadata '%s': the key is too long, or the value is not "
                             "printable ASCII",
                             key);
        if (total > ENTRY_METADATA_MAX)
            return error_set(err, ERROR_INVALID, "invalid metadata: it is over %d bytes in all",
                             ENTRY_METADATA_MAX);
        json_object_set_new(metadata, key, json_string(field->value));
    }
    return true;
}

static json_t *describe(const char *path, json_t *metadata)
{
    return json_pack("{s:o,s:o,s:s,s:O*}", "path", json_text(path), "name",
                     json_text(path_name(path)), "type", "file", "metadata",
                     json_object_size(metadata) ? metadata : NULL);
}

/* A small file is opened, written and put in place in one trip off the loop. */
static bool store_piece(void *argument, struct error *err)
{
    struct upload *upload = argument;
    struct staging *staging = &upload->staging;
    bool stored =
        (staging->fd >= 0 || staging_begin(staging, upload->path, &upload->account, err)) &&
        staging_write(staging, upload->piece, upload->piece_size, err) &&
        (!upload->last || staging_commit(staging, upload->metadata, err));
    upload->sparse |= staging->sparse;
    if (!stored || upload->last)
        staging_end(staging);
    return stored;
}

static bool abandon(void *staging, struct error *err)
{
    (void)err;
    staging_end(staging);
    return true;
}

static bool read_piece(struct upload *upload, multipart_source *source, void *context,
                       struct error *err)
{
    ssize_t count = 1;
    for (upload->piece_size = 0; upload->piece_size < PIECE_SIZE && count > 0;) {
        count = source(upload->piece + upload->piece_size, PIECE_SIZE - upload->piece_size, context,
                       err);
        upload->piece_size += (size_t)MAX(count, 0);
    }
    upload->last = count == 0;
    return count >= 0;
}

static bool store_file(struct upload *upload, multipart_source *source, void *context,
                       struct error *err)
{
    do {
        if (!read_piece(upload, source, context, err)) {
            task_offload(abandon, &upload->staging, NULL);
            return false;
        }
        if (!task_offload(store_piece, upload, err))
            return false;
    } while (!upload->last);
    json_array_append_new(upload->written, describe(upload->path, upload->metadata));
    return true;
}

static bool admit_path(struct upload *upload, struct error *err)
{
    if (table_put(&upload->paths, upload->path, upload))
        return error_set(err, ERROR_INVALID,
                         "the request has two files for the path '%s'; the first was written",
                         upload->path);
    return upload->paths.count <= FILES_MAX ||
           error_set(err, ERROR_TOO_LARGE, "a request can hold at most %d files", FILES_MAX);
}

/* Unless the URL names the path, each part's file name does. */
static bool store_parts(struct upload *upload, struct multipart *form, const char *path,
                        struct error *err)
{
    for (const struct multipart_part *part; multipart_next(form, &part, err);) {
        if (!part)
            return true;
        if (!part->name || !text_equal(part->name, "file"))
            continue;
        if (!path && text_empty(part->filename))
            return error_set(err, ERROR_INVALID, "neither the URL nor the form names the file");
        if (!access_path(&upload->account, path ? path : part->filename, upload->path, err) ||
            !admit_path(upload, err) || !store_file(upload, multipart_read, form, err))
            return false;
    }
    return false;
}

static ssize_t read_body(void *data, size_t size, void *exchange, struct error *err)
{
    return http_read(exchange, data, size, err);
}

static bool has_type(const char *content_type, const char *prefix)
{
    return content_type && strncasecmp(content_type, prefix, strlen(prefix)) == 0;
}

static bool store_body(struct upload *upload, struct http_exchange *exchange, struct error *err)
{
    const char *type = http_header(exchange, "Content-Type");
    const char *path = http_query(exchange, "path");
    multipart_source *source = upload->inflated ? gzip_read : read_body;
    void *context = upload->inflated ? (void *)upload->inflated : exchange;
    if (has_type(type, "application/octet-stream")) {
        if (!path)
            return error_set(err, ERROR_INVALID, "a raw upload needs the path query parameter");
        return access_path(&upload->account, path, upload->path, err) &&
               store_file(upload, source, context, err);
    }
    if (!has_type(type, "multipart/"))
        return error_set(
            err, ERROR_INVALID,
            "the Content-Type must be multipart/form-data or application/octet-stream");
    struct multipart *form = multipart_new(type, source, context, err);
    if (!form)
        return false;
    bool stored = store_parts(upload, form, path, err);
    multipart_free(form);
    return stored;
}

bool envd_upload(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    auto_cleanup(end_upload) struct upload upload = {
        .metadata = json_object(),
        .written = json_array(),
        .staging = STAGING_INIT,
        .piece = xmalloc(PIECE_SIZE),
    };
    if (!access_check_signed(exchange, "write", "path", err) ||
        !access_account(exchange, &upload.account, err) ||
        !read_metadata(&http_request(exchange)->headers, upload.metadata, err))
        return false;
    const char *encoding = http_header(exchange, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "gzip") == 0)
        upload.inflated = gzip_reader_new(exchange);
    else if (encoding && strcasecmp(encoding, "identity") != 0)
        return error_set(err, ERROR_INVALID, "the Content-Encoding %s is not gzip", encoding);
    return store_body(&upload, exchange, err) && (!upload.sparse || sparse_write_out(err)) &&
           http_reply_json(exchange, 200, upload.written, err);
}

struct composition {
    struct account account;
    char destination[PATH_MAX];
    char **sources;
    size_t count;
};

static void end_composition(struct composition *composition)
{
    for (size_t i = 0; i < composition->count; i++)
        free(composition->sources[i]);
    free(composition->sources);
}

static bool compose(void *argument, struct error *err)
{
    const struct composition *composition = argument;
    auto_cleanup(staging_end) struct staging staging = STAGING_INIT;
    bool whole = staging_begin(&staging, composition->destination, &composition->account, err);
    for (size_t i = 0; whole && i < composition->count; i++)
        whole = staging_append(&staging, composition->sources[i], err);
    if (!whole || !staging_commit(&staging, NULL, err) ||
        (staging.sparse && !sparse_write_out(err)))
        return false;
    for (size_t i = 0; i < composition->count; i++)
        unlink(composition->sources[i]);
    return true;
}

static bool read_composition(const json_t *body, struct composition *composition, struct error *err)
{
    const json_t *sources = json_object_get(body, "source_paths");
    const char *destination = json_get_text(body, "destination");
    size_t count = json_array_size(sources);
    if (count == 0 || count > FILES_MAX || !*destination)
        return error_set(err, ERROR_INVALID, "give a destination and 1 to %d source_paths",
                         FILES_MAX);
    if (!identity_account(json_get_text(body, "username"), &composition->account, err) ||
        !access_path(&composition->account, destination, composition->destination, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        const char *source = json_string_value(json_array_get(sources, i));
        if (text_empty(source))
            return error_set(err, ERROR_INVALID, "each of source_paths must be a path");
        if (!access_path(&composition->account, source, path, err))
            return false;
        if (text_equal(path, composition->destination))
            return error_set(err, ERROR_INVALID, "'%s' is both a source and the destination", path);
        array_append(composition->sources, composition->count, xstrdup(path));
    }
    return true;
}

bool envd_compose(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    if (!access_check(exchange, err))
        return false;
    auto_cleanup(end_composition) struct composition composition = {0};
    auto_json json_t *body = http_read_json(exchange, COMPOSE_BODY_MAX, err);
    if (!body || !read_composition(body, &composition, err) ||
        !task_offload(compose, &composition, err))
        return false;
    auto_json json_t *entry = describe(composition.destination, NULL);
    return http_reply_json(exchange, 200, entry, err);
}
