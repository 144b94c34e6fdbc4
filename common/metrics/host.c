#include "common/metrics/host.h"

#include <malloc.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/version.h"
#include "common/config/paths.h"
#include "common/metrics/metric.h"

METRIC(build, GAUGE, "cube_build_info", "Always 1.", "program", "version");
METRIC(started, GAUGE, "process_start_time_seconds", "When the daemon started.");
METRIC(cpu, COUNTER, "process_cpu_seconds_total", "Its user and system time.");
METRIC(resident, GAUGE, "process_resident_memory_bytes", "Its resident memory.");
METRIC(allocated, GAUGE, "cube_allocated_bytes", "What it has allocated and not freed.");
METRIC(open_fds, GAUGE, "process_open_fds", "Its open descriptors.");
METRIC(max_fds, GAUGE, "process_max_fds", "How many it may have.");
METRIC(disk_free, GAUGE, "cube_disk_free_bytes", "Room left where the daemon keeps its data.");
METRIC(disk_size, GAUGE, "cube_disk_size_bytes", "The size of that file system.");
METRIC(expiry, GAUGE, "cube_certificate_expiry_timestamp_seconds", "When tls/server.pem expires.");

static int64_t started_at, cpu_counted_ns;
static const char *data_folder;

static void collect_descriptors(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        metric_add(&max_fds, (double)files.rlim_cur, NULL);
    auto_closedir DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        metric_add(&open_fds, *entry->d_name != '.', NULL);
}

static void collect_process(void)
{
    metric_add(&build, 1, LABELS(program_invocation_short_name, CUBE_VERSION));
    metric_add(&started, (double)started_at / 1e3, NULL);

    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    int64_t used_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    metric_add(&cpu, (double)(used_ns - cpu_counted_ns) / 1e9, NULL);
    cpu_counted_ns = used_ns;

    auto_free char *pages = file_read("/proc/self/statm", KIB, NULL, NULL);
    const char *second = pages ? strchr(pages, ' ') : NULL;
    if (second)
        metric_add(&resident, strtod(second, NULL) * getpagesize(), NULL);
    struct mallinfo2 heap = mallinfo2();
    metric_add(&allocated, (double)(heap.uordblks + heap.hblkhd), NULL);
    collect_descriptors();
}

void host_watch_process(void)
{
    started_at = clock_wall_ms();
    metrics_on_scrape(collect_process);
}

static void collect_disk(void)
{
    auto_free char *path = paths_in_home("%s", data_folder);
    struct statvfs disk;
    if (statvfs(path, &disk) < 0)
        return;
    metric_add(&disk_free, (double)disk.f_bavail * (double)disk.f_frsize, NULL);
    metric_add(&disk_size, (double)disk.f_blocks * (double)disk.f_frsize, NULL);
}

void host_watch_disk(const char *folder)
{
    data_folder = folder;
    metrics_on_scrape(collect_disk);
}

static void collect_certificate(void)
{
    auto_free char *path = paths_in_home("tls/server.pem");
    auto_fclose FILE *file = fopen(path, "re");
    X509 *certificate = file ? PEM_read_X509(file, NULL, NULL, NULL) : NULL;
    struct tm end;
    if (certificate && ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end))
        metric_add(&expiry, (double)timegm(&end), NULL);
    X509_free(certificate);
    ERR_clear_error();
}

void host_watch_certificate(void)
{
    metrics_on_scrape(collect_certificate);
}
