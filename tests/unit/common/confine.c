#include "common/base/confine.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/macros.h"

static bool refused(long result)
{
    return result == -1 && errno == EPERM;
}

static bool can_map(int protection)
{
    return mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

/* The number of the first check that fails, or 0. */
static int try_calls(void)
{
    const struct allowed_call calls[] = {ALLOW(getuid), ALLOW_IF(socket, 0, AF_INET)};
    char *const nothing[] = {"nothing", NULL};
    bool confined = confine_user(NULL) && confine_calls(calls, ARRAY_SIZE(calls), NULL);
    const bool held[] = {
        confined,
        (int)getuid() > 0,
        socket(AF_INET, SOCK_DGRAM, 0) >= 0 && refused(socket(AF_UNIX, SOCK_DGRAM, 0)),
        refused(open("/", O_RDONLY)) && refused(execv("/nothing", nothing)),
        can_map(PROT_READ) && !can_map(PROT_READ | PROT_EXEC),
    };
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        if (!held[i])
            return (int)i + 1;
    return 0;
}

Test(confine, leaves_only_the_calls_that_are_listed)
{
    pid_t child = fork();
    if (child == 0)
        _exit(try_calls());
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0, "status %#x", status);
}
