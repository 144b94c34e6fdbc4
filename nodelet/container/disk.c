#include "nodelet/container/disk.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/container/loop.h"
#include "nodelet/machine/files.h"

enum {
    FORMAT_TIMEOUT_MS = 60000,
    BLOCK_BYTES = 4096,
    CHUNK_BYTES = 64 * BLOCK_BYTES,
};

/* From linux/fs.h, which cannot be included beside sys/mount.h. */
struct trim_range {
    uint64_t start, length, least_length;
};
#define TRIM_FILE_SYSTEM _IOWR('X', 121, struct trim_range)

struct copy {
    const char *source, *target;
};

static bool copy_work(void *argument, struct error *err)
{
    const struct copy *copy = argument;
    return files_copy(copy->source, copy->target, NULL, err);
}

/* ext4 gives each new folder at its top a group of blocks that it must first set up. */
static bool add_folder(const char *content, const char *name, mode_t mode, struct error *err)
{
    auto_free char *path = xasprintf("%s/%s", content, name);
    return folder_make(path, mode, err) && ((chown(path, 0, 0) == 0 && chmod(path, mode) == 0) ||
                                            error_from_errno(err, "make %s", path));
}

/* Copying a blank disk, which is a few dozen blocks, is much quicker than formatting one. */
static bool format_blank(const char *blank, uint32_t size_mb, struct error *err)
{
    static struct task_mutex formatting;
    task_mutex_hold(&formatting);
    if (file_exists(blank))
        return true;
    auto_free char *content = paths_in_home("node/blanks/content");
    auto_free char *partial = xasprintf("%s.partial", blank);
    auto_free char *size = xasprintf("%uM", size_mb);
    unlink(partial);
    return add_folder(content, "work", 0700, err) && add_folder(content, "upper", 0755, err) &&
           process_run(ARGV("mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i",
                            "8192", "-m", "0", "-O", "^has_journal,^resize_inode,sparse_super2",
                            "-E", "num_backup_sb=0,lazy_itable_init=1,nodiscard", "-d", content,
                            partial, size),
                       NULL, FORMAT_TIMEOUT_MS * time_scale(), NULL, err) &&
           files_sync(partial, err) &&
           (rename(partial, blank) == 0 || error_from_errno(err, "rename %s", partial));
}

bool disk_create(const char *image, uint32_t size_mb, struct error *err)
{
    auto_free char *blank = paths_in_home("node/blanks/%u.ext4", size_mb);
    return format_blank(blank, size_mb, err) &&
           task_offload(copy_work, &(struct copy){blank, image}, err);
}

bool disk_reserve(const char *image, struct error *err)
{
    auto_close int fd = open(image, O_WRONLY | O_CLOEXEC);
    return (fd >= 0 && fallocate(fd, 0, 0, lseek(fd, 0, SEEK_END)) == 0) ||
           error_from_errno(err, "reserve room for the sandbox's disk");
}

/* The container's mount is in no namespace of ours. Mounting its device again, attached nowhere,
 * gives the same live file system. */
int disk_open(const char *image, int loop_number, const char *path, struct error *err)
{
    struct loop_device device;
    if (!loop_reopen(&device, loop_number, image, err))
        return -1;
    auto_close __attribute__((unused)) int held = device.fd;
    auto_close int tree = loop_mount(&device, "ext4", false);
    int folder = tree < 0 ? -1 : openat(tree, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        error_format_errno(err, "open the sandbox's disk");
    return folder;
}

bool disk_flush(const char *image, int disk, struct error *err)
{
    if (syncfs(disk) < 0)
        return error_from_errno(err, "write out the sandbox's disk");
    /* Reserved room counts as data while it is cached. A failure only makes the copy larger. */
    struct stat status;
    auto_close int fd = open(image, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_blocks * S_BLKSIZE >= status.st_size)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    else
        ioctl(disk, TRIM_FILE_SYSTEM, &(struct trim_range){.length = UINT64_MAX});
    return true;
}

/* The device keeps a failure until someone asks. If that was ext4, it has counted it. */
bool disk_is_damaged(int loop_number)
{
    auto_free char *path = xasprintf("/dev/loop%d", loop_number);
    auto_close int device = open(path, O_RDONLY | O_CLOEXEC);
    if (device >= 0 && sync_file_range(device, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER) < 0)
        return true;
    auto_free char *counter = xasprintf("/sys/fs/ext4/loop%d/errors_count", loop_number);
    auto_free char *count = file_read(counter, BLOCK_BYTES, NULL, NULL);
    return count && *count != '0';
}

/* Blocks of zeros count as holes, so a backup tool may turn one into the other. */
static uint64_t hash_blocks(uint64_t hash, const uint8_t *data, size_t size, uint64_t offset)
{
    static const uint8_t zeros[BLOCK_BYTES];
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        size_t length = MIN(size - at, (size_t)BLOCK_BYTES);
        if (memcmp(data + at, zeros, length) != 0)
            hash = XXH3_64bits_withSeed(data + at, length, hash + offset + at);
    }
    return hash;
}

bool disk_checksum(const char *image, uint64_t *checksum, struct error *err)
{
    auto_close int fd = open(image, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", image);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    auto_free uint8_t *chunk = xmalloc(CHUNK_BYTES);
    *checksum = (uint64_t)lseek(fd, 0, SEEK_END);
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
        size_t size = (size_t)MIN(lseek(fd, at, SEEK_HOLE) - at, (off_t)CHUNK_BYTES);
        if (size > CHUNK_BYTES || !file_read_at(fd, chunk, size, (uint64_t)at))
            return error_from_errno(err, "read %s", image);
        *checksum = hash_blocks(*checksum, chunk, size, (uint64_t)at);
        at += (off_t)size;
    }
    return errno == ENXIO || error_from_errno(err, "read %s", image);
}
