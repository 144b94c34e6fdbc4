#include <criterion/criterion.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/confine.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "hypervisor/jail/jail.h"

enum {
    FILE_SIZE_MAX = 4096,
    NOT_JAILED = 99,
    FORBIDDEN = 128 + SIGSYS
};

static bool lock(struct error *err)
{
    return jail_lock(FILE_SIZE_MAX, err);
}

static bool narrow(struct error *err)
{
    return jail_narrow(FILE_SIZE_MAX, err);
}

static bool enter_and_lock(struct error *err)
{
    return jail_enter(err) && lock(err);
}

/* The exit status of a child that enters the jail, or locks it, and then runs `attempt`. */
static int in_jail(bool (*confine)(struct error *), int (*attempt)(void))
{
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        syscall(SYS_exit_group, confine(NULL) ? attempt() : NOT_JAILED);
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

static char *read_proc(pid_t pid, const char *name)
{
    auto_free char *path = xasprintf("/proc/%d/%s", pid, name);
    char *text = file_read(path, MIB, NULL, NULL);
    cr_assert(text, "%s", path);
    return text;
}

static size_t count_lines(pid_t pid, const char *name, const char *word)
{
    auto_free char *text = read_proc(pid, name);
    size_t count = 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        count += strstr(line, word) != NULL;
    return count;
}

static ino_t namespace_of(pid_t pid, const char *kind)
{
    auto_free char *path = xasprintf("/proc/%d/ns/%s", pid, kind);
    struct stat status;
    cr_assert_eq(stat(path, &status), 0, "%s", path);
    return status.st_ino;
}

Test(jail, seen_from_outside_it_has_its_own_id_empty_namespaces_and_no_capabilities)
{
    if (geteuid() != 0)
        cr_skip_test("only root can make namespaces");
    int pair[2];
    char byte = 0;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    pid_t child = fork();
    if (child == 0) {
        close(pair[0]);
        syscall(SYS_exit_group,
                enter_and_lock(NULL) && write(pair[1], "", 1) == 1 && read(pair[1], &byte, 1) == 0);
    }
    close(pair[1]);
    cr_assert_eq(read(pair[0], &byte, 1), 1);

    const char *const kinds[] = {"mnt", "net", "ipc", "uts", "cgroup"};
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        cr_assert_neq(namespace_of(child, kinds[i]), namespace_of(getpid(), kinds[i]), "%s",
                      kinds[i]);
    cr_assert_eq(count_lines(child, "mountinfo", "/"), 1);
    cr_assert_eq(count_lines(child, "mountinfo", "/ / ro,nosuid,nodev,noexec"), 1);
    cr_assert_eq(count_lines(child, "net/route", "\t"), count_lines(child, "net/route", "Iface"));
    cr_assert_eq(count_lines(child, "net/unix", ": "), 0);
    const char *const sets[] = {"Inh", "Prm", "Eff", "Bnd", "Amb"};
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
        auto_free char *empty = xasprintf("Cap%s:\t0000000000000000", sets[i]);
        cr_assert_eq(count_lines(child, "status", empty), 1, "%s", sets[i]);
    }
    uid_t id = CONFINE_ID_OF(child);
    auto_free char *ids = xasprintf("id:\t%u\t%u\t%u\t%u", id, id, id, id);
    cr_assert_eq(count_lines(child, "status", ids), 2);
    close(pair[0]);
    waitpid(child, NULL, 0);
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
    return (int)syscall(SYS_execve, "/bin/true", (char *[]){"true", NULL}, NULL);
}

static int make_process(void)
{
    return syscall(SYS_fork) < 0;
}

static int open_another_way(void)
{
    return syscall(SYS_open, "/dev/null", O_RDONLY) < 0;
}

static int layer;

static int take_room_past_the_end(void)
{
    return fallocate(layer, FALLOC_FL_KEEP_SIZE, 0, MIB) < 0;
}

static int write_past_the_limit(void)
{
    return pwrite(layer, "", 1, FILE_SIZE_MAX - 1) == 1 && pwrite(layer, "", 1, FILE_SIZE_MAX) < 0;
}

Test(jail, it_cannot_open_a_file_make_a_socket_or_run_a_program)
{
    /* The filter alone must do, and the whole jail needs root. */
    bool (*const jails[])(struct error *) = {lock, geteuid() == 0 ? enter_and_lock : lock};
    int (*const forbidden[])(void) = {open_another_way, make_socket,    run_program, make_process,
                                      map_code,         signal_another, other_ioctl};
    for (size_t i = 0; i < ARRAY_SIZE(jails); i++) {
        cr_assert_eq(in_jail(jails[i], map_data), 0);
        cr_assert_eq(in_jail(jails[i], open_file), 1);
        for (size_t j = 0; j < ARRAY_SIZE(forbidden); j++)
            cr_assert_eq(in_jail(jails[i], forbidden[j]), FORBIDDEN, "case %zu", j);
    }
}

static bool is_refused(long result)
{
    return result == -1 && errno == EPERM;
}

static void *idle(void *unused)
{
    return unused;
}

/* The number of the first check that fails, or 0. */
static int try_while_building(void)
{
    pthread_t thread;
    const bool held[] = {
        open_file() && open_another_way() && make_socket() && make_process() && map_code(),
        is_refused(run_program()) && is_refused(signal_another()) && is_refused(other_ioctl()),
        is_refused(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) && is_refused(unshare(CLONE_NEWUSER)),
        ioctl(-1, KVM_CREATE_VCPU, 0) < 0 && errno == EBADF,
        pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_join(thread, NULL) == 0,
        lock(NULL),
    };
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        if (!held[i])
            return (int)i + 1;
    return 0;
}

Test(jail, while_it_reads_a_snapshot_it_can_build_a_machine_and_no_more)
{
    cr_assert_eq(in_jail(narrow, try_while_building), 0);
}

Test(jail, a_file_cannot_outgrow_the_limit)
{
    (void)signal(SIGXFSZ, SIG_IGN);
    layer = memfd_create("layer", 0);
    cr_assert_eq(in_jail(narrow, write_past_the_limit), 1);
    cr_assert_eq(in_jail(lock, write_past_the_limit), 1);
    cr_assert_eq(in_jail(lock, take_room_past_the_end), FORBIDDEN);
}
