#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "proto/rpc.pb-c.h"

static struct task_mutex mutex;
static char order[64];

static void append_twice(void *letter)
{
    task_mutex_hold(&mutex);
    order[strlen(order)] = *(char *)letter;
    task_sleep(1);
    order[strlen(order)] = *(char *)letter;
}

static void contend(void *letters)
{
    struct task_group group = {0};
    for (char *letter = letters; *letter; letter++)
        task_group_start(&group, append_twice, letter);
    task_group_wait(&group);
}

Test(task, a_mutex_is_held_across_waits_and_granted_in_order)
{
    task_run(contend, "abcd");
    cr_assert_str_eq(order, "aabbccdd");
}

static void wait_then_free(void *signal)
{
    cr_assert_not(task_signal_wait(signal, 1));
    *order = 1;
    cr_assert(task_signal_wait(signal, 60000));
}

static void notify_then_free(void *unused)
{
    (void)unused;
    struct task_group group = {0};
    struct task_signal *signal = calloc(1, sizeof(*signal));
    task_group_start(&group, wait_then_free, signal);
    while (!*order)
        task_sleep(1);
    task_signal_notify(signal);
    free(signal);
    task_group_wait(&group);
}

Test(task, a_signal_times_out_and_may_be_freed_once_notified)
{
    task_run(notify_then_free, NULL);
}

static bool read_pipe(void *ends, struct error *err)
{
    char byte = 0;
    return read(((int *)ends)[0], &byte, 1) != 1 || error_set(err, ERROR_QUOTA, "got %c", byte);
}

static void write_pipe(void *ends)
{
    cr_assert_eq(write(((int *)ends)[1], "x", 1), 1);
}

static void offload_a_blocking_read(void *ends)
{
    struct error err;
    task_start(write_pipe, ends);
    cr_assert_not(task_offload(read_pipe, ends, &err));
    cr_assert_str_eq(err.message, "got x");
}

Test(task, the_loop_goes_on_while_offloaded_work_blocks)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    task_run(offload_a_blocking_read, ends);
}

static void run_programs(void *unused)
{
    (void)unused;
    struct error err;
    auto_free char *output = NULL;
    cr_assert(process_run(ARGV("head", "-c", "300000", "/dev/zero"), NULL, 60000, NULL, &err));
    cr_assert(process_run(ARGV("seq", "100000"), NULL, 60000, &output, &err), "%s", err.message);
    cr_assert_eq(strlen(output), 588895);
    cr_assert_not(process_run(ARGV("sh", "-c", "echo why >&2; exit 3"), NULL, 60000, NULL, &err));
    cr_assert_str_eq(err.message, "sh exited with 3: why");
    cr_assert_not(process_run(ARGV("sleep", "600"), NULL, 20, NULL, &err));
    cr_assert_eq(err.code, ERROR_TIMEOUT);
    cr_assert_not(process_run(ARGV("no-such-program"), NULL, 60000, NULL, &err));
    cr_assert_str_eq(err.message, "run no-such-program: No such file or directory");
}

Test(process, runs_with_output_failure_and_timeout_in_and_out_of_a_task)
{
    run_programs(NULL);
    task_run(run_programs, NULL);
}

Test(process, gets_only_the_descriptors_named)
{
    auto_close int leaked = open("/dev/full", O_RDONLY);
    auto_close int passed = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    struct process_options options = {.fds = &passed, .fd_count = 1};
    auto_free char *output = NULL;
    cr_assert(process_run(ARGV("ls", "-l", "/proc/self/fd"), &options, 60000, &output, NULL));
    cr_assert(strstr(output, " 3 -> /dev/zero") && !strstr(output, "/dev/full"), "%s", output);
}

Test(process, a_stored_pid_opens_only_with_its_start_time)
{
    uint64_t began = process_start_time(getpid());
    auto_close int pidfd = process_open(getpid(), began);
    cr_assert_geq(pidfd, 0);
    cr_assert_eq(process_open(getpid(), began + 1), -1);
}

Test(stream, carries_descriptors_and_bounded_messages)
{
    int ends[2], received[2];
    size_t count = 2;
    char byte;
    struct error err;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    cr_assert(stream_write_fds(ends[0], "x", 1, (int[]){STDERR_FILENO}, 1, 0, &err));
    cr_assert(stream_read_fds(ends[1], &byte, 1, received, &count, 0, &err), "%s", err.message);
    cr_assert(byte == 'x' && count == 1 && close(received[0]) == 0);
    cr_assert_not(stream_read(ends[1], &byte, 1, 1, &err));
    cr_assert_eq(err.code, ERROR_TIMEOUT);

    Cube__Pair pair = CUBE__PAIR__INIT;
    pair.key = "some key";
    cr_assert(stream_write_message(ends[0], &pair, 0, &err));
    cr_assert(stream_write_message(ends[0], &pair, 0, &err));
    auto_message Cube__Pair *copy =
        stream_read_message(ends[1], &cube__pair__descriptor, 10, 0, &err);
    cr_assert_str_eq(copy->key, "some key");
    cr_assert_null(stream_read_message(ends[1], &cube__pair__descriptor, 9, 0, &err));
    cr_assert_eq(err.code, ERROR_TOO_LARGE);
}

static struct task_party *crowd;
static struct task_signal bell;
static int toiled;

/* It uses up its party's turn, and then waits with a time-out that runs out while it is held back.
 */
static void toil(void *unused)
{
    (void)unused;
    task_join(&crowd);
    for (int64_t until = clock_monotonic_ns() + 1000000; clock_monotonic_ns() < until;)
        ;
    toiled++;
    task_signal_wait(&bell, 0);
}

static void watch_a_crowd(void *unused)
{
    (void)unused;
    struct task_group group = {0};
    for (int i = 0; i < 50; i++)
        task_group_start(&group, toil, NULL);
    for (int before = 0; group.running > 0; before = toiled) {
        task_sleep(0);
        cr_assert_leq(toiled - before, 2);
        if (toiled % 3 == 0)
            task_signal_notify(&bell);
    }
    task_party_drop(crowd);
}

Test(task, a_party_of_many_takes_one_turn)
{
    task_run(watch_a_crowd, NULL);
    cr_assert_eq(toiled, 50);
}
