#include "guest/agent/system/usage.h"

#include <sys/statvfs.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum {
    PROC_FILE_MAX = 1 << 20,
    /* The columns of /proc/stat's first line. Those after these repeat time already counted. */
    COLUMN_IDLE = 3,
    COLUMN_IO_WAIT = 4,
    COLUMN_COUNT = 7,
};

static uint64_t memory_line(const char *meminfo, const char *label)
{
    const char *line = strstr(meminfo, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

static uint64_t busy_ms(char *stat)
{
    char *cursor = stat + strcspn(stat, " ");
    uint64_t ticks = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        uint64_t value = strtoull(cursor, &cursor, 10);
        if (column != COLUMN_IDLE && column != COLUMN_IO_WAIT)
            ticks += value;
    }
    return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

bool usage_read(Cube__AgentMetrics *metrics, struct error *err)
{
    auto_free char *meminfo = file_read("/proc/meminfo", PROC_FILE_MAX, NULL, err);
    auto_free char *stat = meminfo ? file_read("/proc/stat", PROC_FILE_MAX, NULL, err) : NULL;
    if (!stat)
        return false;
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return error_from_errno(err, "measure the disk");

    cube__agent_metrics__init(metrics);
    metrics->cpu_count = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    metrics->cpu_used_ms = busy_ms(stat);
    metrics->memory_total = memory_line(meminfo, "MemTotal:");
    metrics->memory_used = metrics->memory_total - memory_line(meminfo, "MemAvailable:");
    metrics->memory_cache = memory_line(meminfo, "\nCached:");
    metrics->disk_total = (uint64_t)disk.f_blocks * disk.f_frsize;
    metrics->disk_used = (uint64_t)(disk.f_blocks - disk.f_bfree) * disk.f_frsize;
    return true;
}
