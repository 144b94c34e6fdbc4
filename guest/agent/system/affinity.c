#include "guest/agent/system/affinity.h"

#include <sched.h>
#include <time.h>

#include "common/base/cleanup.h"
#include "common/base/text.h"

enum {
    BUSY_MS = 500 /* of CPU time between two reviews */
};

static cpu_set_t all, first;
static bool in_use;

void affinity_narrow(void)
{
    CPU_SET(0, &first);
    in_use = sched_getaffinity(0, sizeof(all), &all) == 0 &&
             sched_setaffinity(0, sizeof(first), &first) == 0;
}

static void move_threads(const cpu_set_t *cpus)
{
    auto_closedir DIR *threads = opendir("/proc/self/task");
    int64_t id;
    for (struct dirent *entry; threads && (entry = readdir(threads));)
        if (text_to_int(entry->d_name, 1, INT32_MAX, &id))
            sched_setaffinity((pid_t)id, sizeof(*cpus), cpus);
}

void affinity_review(void)
{
    static int64_t reviewed_ms;
    static bool wide;
    struct timespec used;
    if (!in_use || clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) < 0)
        return;
    int64_t used_ms = used.tv_sec * 1000 + used.tv_nsec / 1000000;
    /* The first review would count the boot. */
    bool busy = reviewed_ms > 0 && used_ms - reviewed_ms >= BUSY_MS;
    reviewed_ms = MAX(used_ms, 1);
    if (busy != wide)
        move_threads(busy ? &all : &first);
    wide = busy;
}

void affinity_widen(void)
{
    if (in_use)
        sched_setaffinity(0, sizeof(all), &all);
}
