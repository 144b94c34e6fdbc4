/* Whole trees as tar archives, for images that need have no tar. A worker does the file work, and
 * the request's task carries the bytes between it and the client, through a pair of sockets. */
#include "guest/agent/file/archive.h"

#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/loop/stream.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/sparse.h"

/* The name of an exported file or folder in its archive. */
#define ROOT_NAME "root"

enum {
    /* Each holds a worker for as long as its client takes. */
    TRANSFERS_MAX = 16,
    PIECE_SIZE = 64 << 10,
};

struct transfer {
    struct account account;
    char path[PATH_MAX];
    bool (*work)(void *transfer, struct error *err);
    int worker_end;
    struct error failure;
};

static bool write_piece(const void *data, size_t size, void *context, struct error *err)
{
    const struct transfer *transfer = context;
    return stream_write(transfer->worker_end, data, size, TASK_FOREVER, err);
}

static bool pack(void *argument, struct error *err)
{
    struct transfer *transfer = argument;
    auto_free char *real = realpath(transfer->path, NULL);
    return real ? tar_write_tree(real, ROOT_NAME, write_piece, transfer, err)
                : path_error(err, "read", transfer->path);
}

static bool read_pieces(tar_sink *sink, void *sink_context, void *context, struct error *err)
{
    const struct transfer *transfer = context;
    auto_free char *piece = xmalloc(PIECE_SIZE);
    ssize_t count;
    while ((count = stream_read_some(transfer->worker_end, piece, PIECE_SIZE, TASK_FOREVER, err)) >
           0)
        if (!sink(piece, (size_t)count, sink_context, err))
            return false;
    return count == 0;
}

static bool unpack(void *argument, struct error *err)
{
    struct transfer *transfer = argument;
    auto_free char *inside = path_child(transfer->path, ROOT_NAME);
    bool sparse = sparse_holds(inside);
    return (!sparse || sparse_check_room(err)) &&
           archive_extract(transfer->path, &transfer->account, read_pieces, transfer, err) &&
           (!sparse || sparse_write_out(err));
}

static void run_worker(void *argument)
{
    struct transfer *transfer = argument;
    struct error err;
    if (!task_offload(transfer->work, transfer, &err))
        transfer->failure = err;
    close_fd(&transfer->worker_end);
}

static bool send_archive(struct http_exchange *exchange, int worker, struct error *err)
{
    auto_free char *piece = xmalloc(PIECE_SIZE);
    ssize_t count;
    while ((count = stream_read_some(worker, piece, PIECE_SIZE, TASK_FOREVER, err)) > 0) {
        if (!http_status(exchange)) {
            http_set_header(exchange, "Content-Type", "application/x-tar");
            http_begin(exchange, 200, HTTP_LENGTH_UNKNOWN);
        }
        if (!http_write(exchange, piece, (size_t)count, err))
            return false;
    }
    return count == 0;
}

static bool receive_archive(struct http_exchange *exchange, int worker, struct error *err)
{
    auto_free char *piece = xmalloc(PIECE_SIZE);
    ssize_t count;
    while ((count = http_read(exchange, piece, PIECE_SIZE, err)) > 0)
        if (!stream_write(worker, piece, (size_t)count, TASK_FOREVER, err))
            return false;
    return count == 0;
}

static bool serve(struct http_exchange *exchange, bool (*work)(void *, struct error *),
                  bool (*carry)(struct http_exchange *, int, struct error *), struct error *err)
{
    static size_t running;
    struct transfer transfer = {.work = work};
    int ends[2];
    if (!access_check(exchange, err) || !access_account(exchange, &transfer.account, err) ||
        !access_path(&transfer.account, http_query(exchange, "path"), transfer.path, err))
        return false;
    if (running >= TRANSFERS_MAX)
        return error_set(err, ERROR_QUOTA, "the sandbox already moves %d archives", TRANSFERS_MAX);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return error_from_errno(err, "make a pair of sockets");

    struct task_group worker = {0};
    transfer.worker_end = ends[1];
    running++;
    task_group_start(&worker, run_worker, &transfer);
    bool carried = carry(exchange, ends[0], err);
    close(ends[0]);
    task_group_wait(&worker);
    running--;
    if (transfer.failure.code)
        *err = transfer.failure;
    return carried && !transfer.failure.code;
}

bool envd_export(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    return serve(exchange, pack, send_archive, err);
}

bool envd_extract(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    return serve(exchange, unpack, receive_archive, err);
}
