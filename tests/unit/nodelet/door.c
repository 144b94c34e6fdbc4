#include "nodelet/door/door.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/loop/stream.h"
#include "nodelet/door/links.h"

static bool is_refused(long result)
{
    return result < 0 && errno == EPERM;
}

/* Exits with 0, or with 10 plus the number of the first thing that it could do. */
static void try_the_walls(void)
{
    struct sockaddr_in nowhere = {.sin_family = AF_INET};
    const bool held[] = {
        is_refused(open("/", O_PATH)),
        is_refused(socket(AF_UNIX, SOCK_STREAM, 0)),
        is_refused(connect(-1, (struct sockaddr *)&nowhere, sizeof(nowhere))),
        is_refused(sendto(-1, "", 1, MSG_FASTOPEN, (struct sockaddr *)&nowhere, sizeof(nowhere))),
        is_refused(sendmsg(DOOR_ASK_FD, &(struct msghdr){0}, 0)),
        is_refused(execl("/bin/false", "false", NULL)),
        is_refused(kill(getpid(), 0)),
        is_refused(prctl(PR_SET_PDEATHSIG, 0)),
    };
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        if (!held[i])
            _exit(10 + (int)i);
    _exit(0);
}

static bool take_any(const Cube__DoorNews *news, struct error *err)
{
    (void)news, (void)err;
    return true;
}

Test(door, it_can_open_no_file_or_connection_and_cannot_outlive_the_nodelet)
{
    int pair[2], status;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    Cube__DoorNews news = CUBE__DOOR_NEWS__INIT;
    cr_assert(stream_write_message(pair[0], &news, TASK_FOREVER, NULL));
    pid_t child = fork();
    if (child == 0) {
        int end = fcntl(pair[1], F_DUPFD, DOOR_NEWS_FD + 1);
        for (int fd = DOOR_TCP_FD; fd <= DOOR_NEWS_FD; fd++)
            dup2(end, fd);
        door_main(&(struct door_work){"test", &ALLOW(recvmsg), 1, take_any, try_the_walls});
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0, "status %#x", status);
}

static struct peer admitted;

static void note_peer(int fd, const struct peer *peer, void *unused)
{
    (void)unused;
    admitted = *peer;
    close(fd);
}

static enum error_code announce(char *service, char *role, char *name)
{
    Cube__DoorVisit visit = CUBE__DOOR_VISIT__INIT;
    visit.service = service;
    visit.role = role;
    visit.name = name;
    struct error err = {0};
    auto_close int fd = links_door_admit(&visit, &err);
    if (fd >= 0)
        task_wait_fd(fd, EV_READ, TASK_FOREVER);
    return err.code;
}

static void announce_all(void *unused)
{
    (void)unused;
    char long_name[PEER_NAME_MAX + 2] = "";
    memset(long_name, 'a', PEER_NAME_MAX + 1);
    for (enum door_service service = 0; service < DOOR_SERVICE_COUNT; service++)
        links_door_offer(service, note_peer, NULL);
    cr_assert_eq(announce("rpc", "local daemon", "a"), ERROR_FORBIDDEN);
    cr_assert_eq(announce("rpc", "stranger", "a"), ERROR_FORBIDDEN);
    cr_assert_eq(announce("rpc", "node", long_name), ERROR_FORBIDDEN);
    cr_assert_eq(announce("volumes", "proxy", "a"), ERROR_FORBIDDEN);
    cr_assert_eq(announce("join", "node", "a"), ERROR_FORBIDDEN);
    cr_assert_eq(admitted.role, 0);
    cr_assert_eq(announce("volumes", "gateway", "edge"), ERROR_NONE);
    cr_assert_eq(admitted.role, PEER_GATEWAY);
    cr_assert_str_eq(admitted.name, "edge");
}

Test(door, the_nodelet_admits_only_what_a_certificate_could_say)
{
    task_run(announce_all, NULL);
}
