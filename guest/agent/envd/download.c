#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/url.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/envd/gzip.h"
#include "guest/agent/file/entry.h"
#include "guest/agent/file/path.h"

#define SIZE_UNKNOWN UINT64_MAX

enum {
    PIECE_SIZE = 256 << 10,
    FIELD_SIZE = 96
};

static const struct {
    const char *suffix, *type;
} content_types[] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".csv", "text/csv; charset=utf-8"},
    {".md", "text/plain; charset=utf-8"},
    {".txt", "text/plain; charset=utf-8"},
    {".json", "application/json"},
    {".pdf", "application/pdf"},
    {".png", "image/png"},
    {".jpg", "image/jpeg"},
    {".jpeg", "image/jpeg"},
    {".gif", "image/gif"},
    {".svg", "image/svg+xml"},
    {".webp", "image/webp"},
    {".mp3", "audio/mpeg"},
    {".mp4", "video/mp4"},
};

struct download {
    char path[PATH_MAX];
    int fd;
    struct stat status;
    uint64_t size;
    bool direct; /* the kernel can send it without keeping the loop waiting */
    struct gzip_writer *deflated;
    /* The piece last read. */
    char *piece;
    uint64_t piece_offset;
    size_t piece_size;
};

enum range_result {
    RANGE_NONE,
    RANGE_PART,
    RANGE_OUTSIDE
};

static void end_download(struct download *download)
{
    close_fd(&download->fd);
    gzip_writer_free(download->deflated);
    free(download->piece);
}

static bool read_piece(void *argument, struct error *err)
{
    struct download *download = argument;
    ssize_t count = 1;
    for (download->piece_size = 0; download->piece_size < PIECE_SIZE && count > 0;) {
        size_t had = download->piece_size;
        count = pread(download->fd, download->piece + had, PIECE_SIZE - had,
                      (off_t)(download->piece_offset + had));
        download->piece_size += (size_t)MAX(count, 0);
    }
    return count >= 0 || path_error(err, "read", download->path);
}

/* A small file is read at once, which also finds the true size of those in /proc and /sys. */
static bool open_file(void *argument, struct error *err)
{
    struct download *download = argument;
    if (stat(download->path, &download->status) < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? error_set(err, ERROR_NOT_FOUND, "path '%s' does not exist", download->path)
                   : path_error(err, "read", download->path);
    if (!S_ISREG(download->status.st_mode))
        return error_set(err, ERROR_INVALID, "path '%s' is %s", download->path,
                         S_ISDIR(download->status.st_mode) ? "a directory" : "not a regular file");
    download->fd = open(download->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (download->fd < 0 || fstat(download->fd, &download->status) < 0)
        return path_error(err, "read", download->path);

    download->size = (uint64_t)download->status.st_size;
    if (download->size >= PIECE_SIZE) {
        download->direct = !entry_is_remote(download->fd);
        return true;
    }
    if (!read_piece(download, err))
        return false;
    download->size = download->piece_size < PIECE_SIZE ? download->piece_size : SIZE_UNKNOWN;
    return true;
}

static bool send_pieces(struct http_exchange *exchange, struct download *download, uint64_t offset,
                        uint64_t end, struct error *err)
{
    while (offset < end) {
        if (offset >= download->piece_offset + download->piece_size) {
            download->piece_offset = offset;
            if (!task_offload(read_piece, download, err))
                return false;
            if (download->piece_size == 0 && end == SIZE_UNKNOWN)
                break;
            if (download->piece_size == 0)
                return error_set(err, ERROR_CONFLICT, "'%s' shrank meanwhile", download->path);
        }
        size_t skipped = offset - download->piece_offset;
        size_t count = MIN(download->piece_size - skipped, end - offset);
        const char *data = download->piece + skipped;
        if (!(download->deflated ? gzip_write(download->deflated, data, count, err)
                                 : http_write(exchange, data, count, err)))
            return false;
        offset += count;
    }
    return !download->deflated || gzip_write(download->deflated, NULL, 0, err);
}

/* One range of RFC 9110. Anything else may be, and is, answered with the whole file. */
static enum range_result parse_range(const char *header, uint64_t size, uint64_t *start,
                                     uint64_t *end)
{
    const char *spec = header ? text_after(header, "bytes=") : NULL;
    const char *dash = spec ? strchr(spec, '-') : NULL;
    if (!dash || size == SIZE_UNKNOWN)
        return RANGE_NONE;
    auto_free char *before = xstrndup(spec, (size_t)(dash - spec));
    int64_t first = 0, last = INT64_MAX;
    if ((*before && !text_to_int(before, 0, INT64_MAX, &first)) ||
        ((dash[1] || !*before) && !text_to_int(dash + 1, first, INT64_MAX, &last)))
        return RANGE_NONE;
    *start = *before ? (uint64_t)first : size - MIN((uint64_t)last, size);
    *end = *before ? MIN((uint64_t)last + 1, size) : size;
    return *start < size ? RANGE_PART : RANGE_OUTSIDE;
}

/* Every HTTP library offers gzip among others, and for most files deflating is slower than sending.
 * So it is used only for a client that asks for nothing else, as the SDKs' `gzip` option does. */
static bool wants_gzip(struct http_exchange *exchange)
{
    const char *accepted = http_header(exchange, "Accept-Encoding");
    return accepted && strcasecmp(accepted, "gzip") == 0;
}

static void describe(struct http_exchange *exchange, const struct download *download)
{
    const char *type = "application/octet-stream";
    for (size_t i = 0; i < ARRAY_SIZE(content_types); i++)
        if (text_ends_with(download->path, content_types[i].suffix))
            type = content_types[i].type;
    auto_free char *name = url_encode(path_name(download->path));
    auto_free char *disposition =
        xasprintf(strchr(name, '%') ? "inline; filename*=utf-8''%s" : "inline; filename=%s", name);
    http_set_header(exchange, "Content-Type", type);
    http_set_header(exchange, "Content-Disposition", disposition);
    http_set_header(exchange, "Accept-Ranges", "bytes");
    http_set_header(exchange, "Vary", "Accept-Encoding");
    /* With E2B_SANDBOX_URL all sandboxes share an origin, in which no file's scripts may run. */
    if (strstr(type, "html") || strstr(type, "svg"))
        http_set_header(exchange, "Content-Security-Policy", "sandbox allow-scripts");
    http_set_header(exchange, "X-Content-Type-Options", "nosniff");

    struct tm utc;
    char text[FIELD_SIZE];
    if (gmtime_r(&download->status.st_mtime, &utc) &&
        strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S GMT", &utc))
        http_set_header(exchange, "Last-Modified", text);
    text_format(text, sizeof(text), "W/\"%jx-%jx.%lx\"", (uintmax_t)download->size,
                (uintmax_t)download->status.st_ctime,
                (unsigned long)download->status.st_ctim.tv_nsec);
    http_set_header(exchange, "ETag", text);
}

static bool repeats(struct http_exchange *exchange, const char *condition, const char *validator)
{
    const char *theirs = http_header(exchange, condition);
    const char *ours = http_headers_get(http_reply_headers(exchange), validator);
    return theirs && ours && text_equal(theirs, ours);
}

static bool send_file(struct http_exchange *exchange, struct download *download, struct error *err)
{
    describe(exchange, download);
    if (http_header(exchange, "If-None-Match")
            ? repeats(exchange, "If-None-Match", "ETag")
            : repeats(exchange, "If-Modified-Since", "Last-Modified"))
        return http_reply(exchange, 304, NULL, NULL, 0, err);

    char text[FIELD_SIZE];
    uint64_t start = 0, end = download->size;
    bool same =
        !http_header(exchange, "If-Range") || repeats(exchange, "If-Range", "Last-Modified");
    enum range_result range =
        parse_range(same ? http_header(exchange, "Range") : NULL, download->size, &start, &end);
    if (range == RANGE_OUTSIDE) {
        text_format(text, sizeof(text), "bytes */%" PRIu64, download->size);
        http_set_header(exchange, "Content-Range", text);
        return http_reply_error(exchange, 416, "the range is outside the file", err);
    }
    if (range == RANGE_PART) {
        text_format(text, sizeof(text), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, start, end - 1,
                    download->size);
        http_set_header(exchange, "Content-Range", text);
    } else if (wants_gzip(exchange) && end > 0) {
        http_set_header(exchange, "Content-Encoding", "gzip");
        download->deflated = gzip_writer_new(exchange);
    }

    bool sized = !download->deflated && end != SIZE_UNKNOWN;
    http_begin(exchange, range == RANGE_PART ? 206 : 200,
               sized ? (int64_t)(end - start) : HTTP_LENGTH_UNKNOWN);
    if (text_equal(http_request(exchange)->method, "HEAD"))
        return true;
    return download->direct && sized
               ? http_write_file(exchange, download->fd, start, end - start, err)
               : send_pieces(exchange, download, start, end, err);
}

bool envd_download(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    struct account account;
    auto_cleanup(end_download) struct download download = {.fd = -1, .piece = xmalloc(PIECE_SIZE)};
    return access_check_signed(exchange, "read", "path", err) &&
           access_account(exchange, &account, err) &&
           access_path(&account, http_query(exchange, "path"), download.path, err) &&
           task_offload(open_file, &download, err) && send_file(exchange, &download, err);
}
