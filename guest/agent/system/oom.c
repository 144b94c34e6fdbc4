#include "guest/agent/system/oom.h"

#include <fcntl.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "guest/agent/system/machine.h"

/* In /proc/vmstat, and in the file of either version of control groups. It is never the first. */
#define LABEL "\noom_kill "

enum {
    TEXT_MAX = 8192
};

static int counter = -1;
/* A restored container is in a new group, which counts from zero. */
static uint64_t in_earlier_groups, latest;

uint64_t oom_kill_count(void)
{
    if (counter < 0 && machine_booted())
        counter = open("/proc/vmstat", O_RDONLY | O_CLOEXEC);
    char text[TEXT_MAX];
    ssize_t size = counter < 0 ? -1 : pread(counter, text, sizeof(text) - 1, 0);
    text[MAX(size, 0)] = '\0';
    const char *line = strstr(text, LABEL);
    if (line)
        latest = in_earlier_groups + strtoull(line + strlen(LABEL), NULL, 10);
    return latest;
}

void oom_count_from(int fd)
{
    close_fd(&counter);
    counter = fd;
    in_earlier_groups = latest;
}

int oom_lent_fd(void)
{
    return machine_booted() ? -1 : counter;
}
