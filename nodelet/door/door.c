/* The nodelet's side of a door. */
#include "nodelet/door/door.h"

#include <signal.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/http/tcp.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"

enum {
    PATIENCE_MS = 10000,
    PORT_PATIENCE_MS = 2000,
    RETRY_MS = 200,
    ANSWERS_PER_TURN = 32,
};

/* The door of a nodelet that was killed just now may still have the port. */
static int take_port(const char *address, struct error *err)
{
    for (int64_t deadline = deadline_after(PORT_PATIENCE_MS * time_scale());;) {
        int fd = tcp_listen(address, err);
        if (fd >= 0 || err->system_errno != EADDRINUSE || deadline_left(deadline) == 0)
            return fd;
        task_sleep(RETRY_MS);
    }
}

/* Returns the door's end, or -1. */
static int make_pair(int *ours, struct error *err)
{
    int pair[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        error_format_errno(err, "make a socket pair");
    *ours = pair[0];
    return pair[1];
}

static bool spawn(struct door *door, int socket, struct error *err)
{
    /* The rest of the environment may hold secrets. */
    static const char *const kept[] = {"CUBE_LOG=", "CUBE_TIME_SCALE=", "OPENSSL_CONF="};
    const char *environment[ARRAY_SIZE(kept) + 1] = {0};
    size_t count = 0;
    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
            if (text_after(*entry, kept[i]) && count < ARRAY_SIZE(kept))
                environment[count++] = *entry;

    auto_close int tcp = socket;
    auto_close int ask = make_pair(&door->ask_fd, err);
    auto_close int news = ask < 0 ? -1 : make_pair(&door->news_fd, err);
    if (news < 0)
        return false;
    const struct process_options options = {
        .errors = STDERR_FILENO,
        .fds = (int[]){tcp, ask, news},
        .fd_count = 3,
        .environment = environment,
    };
    door->pid = process_start(ARGV("/proc/self/exe", DOOR_OPTION, door->name), &options, err);
    return door->pid > 0;
}

static bool send_news(const struct door *door, struct error *err)
{
    auto_message Cube__DoorNews *news = xnew(Cube__DoorNews);
    cube__door_news__init(news);
    door->write_news(news);
    return stream_write_message(door->news_fd, news, PATIENCE_MS * time_scale(), err);
}

/* Returns its status, as process_wait gives it. */
static int end_process(struct door *door)
{
    int status = 0;
    if (door->pid > 0 && kill(door->pid, SIGKILL) == 0)
        process_wait(door->pid, TASK_FOREVER, &status);
    door->pid = 0;
    return status;
}

static int clear_away(struct door *door)
{
    close_fd(&door->ask_fd);
    close_fd(&door->news_fd);
    return end_process(door);
}

/* Takes the socket, which is -1 after a failure. */
static bool launch(struct door *door, int socket, struct error *err)
{
    char ready;
    door->ask_fd = door->news_fd = -1;
    if (socket >= 0 && spawn(door, socket, err) &&
        ((send_news(door, err) &&
          stream_read(door->news_fd, &ready, 1, PATIENCE_MS * time_scale(), err)) ||
         error_prefix(err, "start the %s", door->name)))
        return true;
    clear_away(door);
    return false;
}

/* False if it has been closed instead. */
static bool replace(struct door *door)
{
    task_mutex_hold(&door->busy);
    int status = clear_away(door);
    if (!door->closed)
        log_warn("the %s ended with status %d; starting another", door->name, status);
    for (struct error last = {0}, err; !door->closed; last = err) {
        task_sleep(RETRY_MS);
        if (launch(door, take_port(door->address, &err), &err))
            return true;
        if (!text_equal(err.message, last.message))
            log_error("%s", err.message);
    }
    return false;
}

static void keep_open(void *argument)
{
    struct door *door = argument;
    do {
        for (unsigned count = 1; door->answer(door->ask_fd); count++)
            if (count % ANSWERS_PER_TURN == 0)
                task_sleep(0);
    } while (replace(door));
}

bool door_open(struct door *door, const char *address, struct error *err)
{
    task_mutex_hold(&door->busy);
    door->address = xstrdup(address);
    if (!launch(door, take_port(address, err), err))
        return false;
    task_start(keep_open, door);
    return true;
}

int door_hand_over(struct door *door, int connection, struct error *err)
{
    auto_close int socket = connection;
    task_mutex_hold(&door->busy);
    if (door->pid > 0)
        clear_away(door);
    if (door->closed)
        error_format(err, ERROR_UNAVAILABLE, "the nodelet is stopping");
    return !door->closed && launch(door, take_fd(&socket), err) ? take_fd(&door->ask_fd) : -1;
}

void door_tell(struct door *door)
{
    task_mutex_hold(&door->busy);
    if (door->pid > 0 && !send_news(door, NULL))
        kill(door->pid, SIGKILL);
}

void door_close(struct door *door)
{
    door->closed = true;
    task_mutex_hold(&door->busy);
    end_process(door);
}
