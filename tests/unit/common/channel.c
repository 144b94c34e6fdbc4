#include "common/channel/channel.h"

#include <criterion/criterion.h>
#include <sys/socket.h>

#include "common/base/text.h"

enum {
    PASS_RIGHTS = 83, /* SO_PASSRIGHTS */
    TIMEOUT_MS = 60000,
};

static struct error refusal;

static void offer_a_descriptor(void *listener)
{
    task_wait_fd(*(int *)listener, EV_READ, TIMEOUT_MS);
    auto_close int host = accept4(*(int *)listener, NULL, NULL, SOCK_NONBLOCK);
    cr_assert_not(stream_write_fds(host, "x", 1, &(int){STDERR_FILENO}, 1, TIMEOUT_MS, &refusal));
    cr_assert(channel_write_reply(host, NULL, NULL, TIMEOUT_MS, NULL));
}

static void dial_such_an_agent(void *unused)
{
    (void)unused;
    char folder[] = "/tmp/channel-XXXXXX", path[64];
    text_format(path, sizeof(path), "%s/socket", mkdtemp(folder));
    auto_close int listener = stream_listen(path, NULL);
    struct task_group agent = {0};
    task_group_start(&agent, offer_a_descriptor, &listener);
    auto_close int joined = channel_dial(path, 80, TIMEOUT_MS, NULL);
    task_group_wait(&agent);
    unlink(path);
    rmdir(folder);
    cr_assert_geq(joined, 0);
}

Test(channel, an_agent_cannot_send_a_descriptor)
{
    auto_close int probe = socket(AF_UNIX, SOCK_STREAM, 0);
    if (setsockopt(probe, SOL_SOCKET, PASS_RIGHTS, &(int){0}, sizeof(int)) < 0)
        cr_skip_test("the kernel is older than 6.16");
    task_run(dial_such_an_agent, NULL);
    cr_assert_eq(refusal.system_errno, EPERM);
}
