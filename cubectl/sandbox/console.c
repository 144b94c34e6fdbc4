#include "cubectl/sandbox/console.h"

#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>

#include "common/loop/stream.h"

static struct termios original;
static bool is_raw;

/* A thread, since epoll takes no regular file, and O_NONBLOCK on a terminal would reach the shell
 * that shares it. */
static void *copy_input(void *socket)
{
    static char piece[64 << 10];
    auto_close int out = *(int *)socket;
    sigset_t ours;
    sigfillset(&ours);
    sigdelset(&ours, SIGTTIN);
    pthread_sigmask(SIG_SETMASK, &ours, NULL);
    ssize_t count;
    while ((count = stream_read_some(STDIN_FILENO, piece, sizeof(piece), TASK_FOREVER, NULL)) > 0 &&
           stream_write(out, piece, (size_t)count, TASK_FOREVER, NULL))
        ;
    return NULL;
}

struct transport *console_input(struct error *err)
{
    static int ends[2];
    pthread_t thread;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0 ||
        (errno = pthread_create(&thread, NULL, copy_input, &ends[1]))) {
        error_format_errno(err, "read the standard input");
        return NULL;
    }
    pthread_detach(thread);
    return transport_new(ends[0]);
}

void console_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &original) < 0)
        return;
    struct termios raw = original;
    cfmakeraw(&raw);
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void console_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &original);
    is_raw = false;
}

json_t *console_size(void)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_col || !size.ws_row)
        size = (struct winsize){.ws_col = 80, .ws_row = 24};
    return json_pack("{s{si si}}", "size", "cols", size.ws_col, "rows", size.ws_row);
}
