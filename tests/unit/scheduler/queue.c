#include <criterion/criterion.h>
#include <errno.h>

#include "common/loop/task.h"
#include "scheduler/sandbox/queue.h"

static int room, obstacle = EBUSY;
/* The teams' initials, in the order in which their creates were admitted and refused. */
static char admitted[256], refused[256];
static struct error last_error;
static struct task_group creates;

static void note(char *list, const char *team)
{
    list[strlen(list)] = *team;
}

static bool take_room(void *team, struct error *err)
{
    if (room == 0) {
        error_format(err, ERROR_UNAVAILABLE, "no room");
        err->system_errno = obstacle;
        return false;
    }
    room--;
    note(admitted, team);
    return true;
}

static void create(void *team)
{
    if (!queue_admit(team, take_room, team, &last_error))
        note(refused, team);
}

static void settle(void)
{
    for (int turn = 0; turn < 3; turn++)
        task_sleep(0);
}

static void send_creates(char *team, int count)
{
    while (count-- > 0)
        task_group_start(&creates, create, team);
    settle();
}

static void make_room(int count)
{
    room += count;
    queue_poke();
    settle();
}

static void run(void (*test)(void *))
{
    cr_assert(queue_configure(NULL));
    task_run(test, NULL);
}

static void take_turns(void *unused)
{
    (void)unused;
    send_creates("a", 6);
    send_creates("b", 2);
    send_creates("c", 1);
    for (int i = 0; i < 4; i++)
        make_room(1);
    cr_assert_str_eq(admitted, "abca");
    make_room(5);
    task_group_wait(&creates);
    cr_assert_str_eq(admitted, "abcabaaaa");
    cr_assert_str_empty(refused);
}

Test(queue, teams_take_turns_whoever_came_first)
{
    run(take_turns);
}

static void overflow(void *unused)
{
    (void)unused;
    send_creates("a", 5);
    cr_assert_str_eq(refused, "a");
    send_creates("b", 2);
    cr_assert_str_eq(refused, "aaa");
    send_creates("b", 1);
    cr_assert_str_eq(refused, "aaab");
    cr_assert(last_error.code == ERROR_UNAVAILABLE && strstr(last_error.message, "limit of 4"));
    make_room(9);
    task_group_wait(&creates);
    cr_assert_str_eq(admitted, "abab");
}

Test(queue, a_full_queue_sheds_from_the_team_with_the_most_in_it)
{
    setenv("CUBE_QUEUE_LENGTH", "4", true);
    run(overflow);
}

static void meet_full_nodes(void *unused)
{
    (void)unused;
    obstacle = ENOSPC;
    send_creates("a", 1);
    task_group_wait(&creates);
    cr_assert_str_eq(refused, "a");
    cr_assert_eq(queue_length(), 0);
}

Test(queue, full_nodes_refuse_at_once_by_default)
{
    run(meet_full_nodes);
    cr_assert_str_eq(last_error.message, "no room");
}

Test(queue, a_wait_ends_at_its_limit_with_the_cause)
{
    setenv("CUBE_QUEUE_WAIT_WHEN_FULL", "true", true);
    setenv("CUBE_QUEUE_WAIT_SECONDS", "1", true);
    run(meet_full_nodes);
    cr_assert_str_eq(last_error.message, "waited 1 seconds in the queue: no room");
}

static void mix(void *unused)
{
    (void)unused;
    static char *const teams[] = {"a", "b", "c", "d"};
    unsigned seed = 11;
    size_t sent = 0;
    while (sent < 200) {
        int count = rand_r(&seed) % 6;
        send_creates(teams[rand_r(&seed) % 4], count);
        sent += (size_t)count;
        make_room(rand_r(&seed) % 4);
        cr_assert(queue_length() <= 12 && (room == 0 || queue_length() == 0));
        cr_assert_eq(strlen(admitted) + strlen(refused) + queue_length(), sent);
    }
    make_room(12);
    task_group_wait(&creates);
    cr_assert_str_not_empty(refused);
}

Test(queue, each_create_gets_one_answer_and_none_waits_beside_free_room)
{
    setenv("CUBE_QUEUE_LENGTH", "12", true);
    run(mix);
}
