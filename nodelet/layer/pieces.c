#include "nodelet/layer/pieces.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/confine.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"

enum {
    ARCHIVE_FD = 3,
    PIECES_FD = 4,
    PIECE_SIZE_MAX = 16 << 20,
    PIECE_TIMEOUT_MS = 120000,
    CHECK_INTERVAL_MS = 250,
};

struct pieces {
    struct decoder *decoder; /* or else: */
    pid_t pid;
    int fd;
    Cube__ArchivePiece *received;
    const struct filetree *tree;
};

static bool apart;

void pieces_decode_apart(void)
{
    apart = true;
}

_Noreturn void pieces_main(int argc, char **argv)
{
    const struct allowed_call calls[] = {ALLOW_IF(pread64, 0, ARCHIVE_FD), ALLOW(poll),
                                         ALLOW(write), ALLOW(sendto), ALLOW(sendmsg)};
    struct error err = {.message = PIECES_OPTION " is for the nodelet's own use"};
    int64_t offset, size;
    prctl(PR_SET_NAME, "archive-decoder");
    if (argc != 2 || !text_to_int(argv[0], 0, INT64_MAX, &offset) ||
        !text_to_int(argv[1], 0, INT64_MAX, &size) || !confine_user(&err) ||
        !confine_calls(calls, ARRAY_SIZE(calls), &err)) {
        fprintf(stderr, "%s\n", err.message);
        _exit(1);
    }
    struct decoder *decoder =
        decoder_new(&(struct extent){ARCHIVE_FD, (uint64_t)offset, (uint64_t)size});
    for (;;) {
        const Cube__ArchivePiece *piece = decoder_next(decoder);
        if (!stream_write_message(PIECES_FD, piece, TASK_FOREVER, NULL) ||
            (!piece->member && piece->content.len == 0))
            _exit(0);
    }
}

static bool start_decoder(struct pieces *pieces, const struct extent *archive, struct error *err)
{
    /* It must not be able to write there. */
    auto_free char *path = xasprintf("/proc/self/fd/%d", archive->fd);
    auto_close int readable = open(path, O_RDONLY | O_CLOEXEC);
    int pair[2];
    if (readable < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return error_from_errno(err, "start the archive's decoder");
    pieces->fd = pair[0];
    auto_close int theirs = pair[1];
    auto_free char *offset = xasprintf("%" PRIu64, archive->offset);
    auto_free char *size = xasprintf("%" PRIu64, archive->size);
    const struct process_options options = {
        .fds = (int[]){readable, theirs},
        .fd_count = 2,
        .environment = ARGV(rootless_environment()),
    };
    pieces->pid = process_start(ARGV("/proc/self/exe", PIECES_OPTION, offset, size), &options, err);
    return pieces->pid > 0;
}

struct pieces *pieces_open(const struct extent *archive, const struct filetree *tree,
                           struct error *err)
{
    auto_pieces struct pieces *pieces = xnew(struct pieces);
    *pieces = (struct pieces){.fd = -1, .tree = tree};
    if (!apart)
        pieces->decoder = decoder_new(archive);
    return !apart || start_decoder(pieces, archive, err) ? take_pointer(&pieces) : NULL;
}

static const Cube__ArchivePiece *receive(struct pieces *pieces, struct error *err)
{
    int64_t deadline = deadline_after(PIECE_TIMEOUT_MS * time_scale());
    while (!task_wait_fd(pieces->fd, EV_READ, CHECK_INTERVAL_MS) && deadline_left(deadline) > 0)
        if (pieces->tree && !filetree_check(pieces->tree, err))
            return NULL;
    message_free(pieces->received);
    struct error cause = {0};
    pieces->received = stream_read_message(pieces->fd, &cube__archive_piece__descriptor,
                                           PIECE_SIZE_MAX, deadline_left(deadline), &cause);
    if (!pieces->received)
        error_format(err, ERROR_INVALID, "the archive's decoder failed on it: %s", cause.message);
    return pieces->received;
}

const Cube__ArchivePiece *pieces_next(struct pieces *pieces, struct error *err)
{
    const Cube__ArchivePiece *piece =
        pieces->decoder ? decoder_next(pieces->decoder) : receive(pieces, err);
    if (!piece || !*piece->damage)
        return piece;
    error_format(err, ERROR_INVALID, "the archive is damaged: %.300s", piece->damage);
    return NULL;
}

void pieces_close(struct pieces **reference)
{
    auto_free struct pieces *pieces = take_pointer(reference);
    if (!pieces)
        return;
    decoder_free(pieces->decoder);
    message_free(pieces->received);
    close_fd(&pieces->fd);
    if (pieces->pid > 0 && kill(pieces->pid, SIGKILL) == 0)
        process_wait(pieces->pid, TASK_FOREVER, NULL);
}
