/* usage: disk-depth DEPTH
 *
 * Builds the same disk twice in the current folder, in one layer and spread over DEPTH, and reads
 * both in turns. Prints the median microseconds a read: for 4 KiB at random, flat then deep, and
 * the same for 128 KiB. */
#include <fcntl.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "hypervisor/disk/disk.h"

#define SIZE (64 * MIB)
/* Neighbouring pieces of this size are in different layers. */
#define PIECE (64 * KIB)

enum {
    ROUNDS = 31,
    READS_A_ROUND = 200
};

static char buffer[128 * KIB];
static struct error err;

static void require(bool done)
{
    if (done)
        return;
    fprintf(stderr, "disk-depth: %s\n", err.message);
    exit(1);
}

static int new_file(void)
{
    int fd = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    require(fd >= 0 || error_from_errno(&err, "make a file"));
    return fd;
}

static struct disk *build(uint64_t depth)
{
    struct disk *disk = disk_open(SIZE, NULL, 0, new_file(), &err);
    require(disk);
    for (uint64_t layer = 0; layer < depth; layer++) {
        for (uint64_t offset = layer * PIECE; offset < SIZE; offset += depth * PIECE)
            require(disk_write(disk, &(struct iovec){buffer, PIECE}, 1, offset, &err));
        require(disk_seal(disk, new_file(), &err));
    }
    return disk;
}

static double time_reads(struct disk *disk, size_t size, unsigned seed)
{
    int64_t began = clock_monotonic_ns();
    for (int i = 0; i < READS_A_ROUND; i++) {
        uint64_t offset = (uint64_t)rand_r(&seed) % (SIZE / size) * size;
        require(disk_read(disk, &(struct iovec){buffer, size}, 1, offset, &err));
    }
    return (double)(clock_monotonic_ns() - began) / 1000 / READS_A_ROUND;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    int64_t depth;
    if (argc != 2 || !text_to_int(argv[1], 1, DISK_OPEN_LAYERS_MAX, &depth)) {
        fputs("usage: disk-depth DEPTH\n", stderr);
        return 2;
    }
    struct disk *disks[] = {build(1), build((uint64_t)depth)};
    const size_t sizes[] = {DISK_BLOCK_SIZE, sizeof(buffer)};
    for (size_t s = 0; s < ARRAY_SIZE(sizes); s++) {
        double times[ARRAY_SIZE(disks)][ROUNDS];
        for (unsigned round = 0; round < ROUNDS; round++)
            for (size_t d = 0; d < ARRAY_SIZE(disks); d++)
                times[d][round] = time_reads(disks[d], sizes[s], round);
        for (size_t d = 0; d < ARRAY_SIZE(disks); d++) {
            qsort(times[d], ROUNDS, sizeof(double), compare);
            printf("%f\n", times[d][ROUNDS / 2]);
        }
    }
    return 0;
}
