#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hypervisor/jail/jail.h"

enum {
    NOT_JAILED = 99,
    FORBIDDEN = 128 + SIGSYS
};

/* The exit status of a child that enters the jail, or locks it, and then runs `attempt`. */
static int in_jail(bool (*confine)(struct error *), int (*attempt)(void))
{
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        syscall(SYS_exit_group, chdir("/tmp") == 0 && confine(NULL) ? attempt() : NOT_JAILED);
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int look_around(void)
{
    bool confined = getuid() > 0 && getgroups(0, NULL) == 0 && access("/etc", F_OK) < 0 &&
                    access("../etc", F_OK) < 0 && open("/new", O_CREAT, 0600) < 0 && setuid(0) < 0;
    return !confined;
}

Test(jail, there_are_no_files_and_no_way_back_to_root)
{
    if (geteuid() != 0)
        cr_skip_test("only root can change its root folder");
    cr_assert_eq(in_jail(jail_enter, look_around), 0);
}

static int map_data(void)
{
    return mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

static int map_code(void)
{
    return mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

static int open_file(void)
{
    return open("/dev/null", O_RDONLY) < 0;
}

static int make_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM, 0) < 0;
}

static int signal_another(void)
{
    return (int)syscall(SYS_tgkill, getpid() + 1, 0, 0);
}

static int other_ioctl(void)
{
    return ioctl(-1, FIONREAD, NULL);
}

static int run_program(void)
{
    return (int)syscall(SYS_execve, "", NULL, NULL);
}

Test(jail, calls_that_a_machine_does_not_need_are_refused)
{
    cr_assert_eq(in_jail(jail_lock, map_data), 0);
    cr_assert_eq(in_jail(jail_lock, open_file), 1);
    int (*const forbidden[])(void) = {map_code, make_socket, signal_another, other_ioctl,
                                      run_program};
    for (size_t i = 0; i < ARRAY_SIZE(forbidden); i++)
        cr_assert_eq(in_jail(jail_lock, forbidden[i]), FORBIDDEN, "case %zu", i);
}
