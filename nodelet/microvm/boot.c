#include "nodelet/microvm/boot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/machine/programs.h"
#include "nodelet/microvm/vmm.h"

enum {
    AGENT_SIZE_MAX = 64 << 20,
    MKFS_TIMEOUT_MS = 60000
};

bool boot_probe(struct error *err)
{
    auto_free char *kernel = program_of_node(PROGRAM_KERNEL);
    auto_free char *recipe = paths_data("guest/kernel/build");
    if (!file_exists(kernel))
        return error_set(err, ERROR_UNSUPPORTED, "there is no guest kernel at %s: run %s", kernel,
                         recipe);
    if (!process_available("mkfs.ext4"))
        return error_set(err, ERROR_UNSUPPORTED, "mkfs.ext4 is missing: install e2fsprogs");
    return true;
}

int boot_open_kernel(const char *folder, struct error *err)
{
    auto_free char *path = program_of_machine(PROGRAM_KERNEL, folder);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_format_errno(err, "open the guest kernel %s", path);
    return fd;
}

/* One entry of a "newc" archive (Documentation/driver-api/early-userspace/buffer-format.rst). */
static bool write_entry(int archive, const char *name, mode_t mode, dev_t device, const void *data,
                        size_t size)
{
    char header[256] = {0};
    text_format(header, sizeof(header),
                "070701%08x%08x%08x%08x%08x%08x%08zx%08x%08x%08x%08x%08zx%08x%s", 0, mode, 0, 0, 1,
                0, size, 0, 0, major(device), minor(device), strlen(name) + 1, 0, name);
    return file_write_all(archive, header, roundup(strlen(header) + 1, 4)) &&
           file_write_all(archive, data, size) && file_write_all(archive, "\0\0", -size % 4);
}

struct initrd {
    int archive;
    const char *folder;
};

static bool write_initrd(void *argument, struct error *err)
{
    const struct initrd *initrd = argument;
    int archive = initrd->archive;
    auto_free char *path = program_of_machine(PROGRAM_AGENT, initrd->folder);
    size_t size;
    auto_free char *agent = file_read(path, AGENT_SIZE_MAX, &size, err);
    if (!agent)
        return false;
    bool written = write_entry(archive, "dev", S_IFDIR | 0755, 0, "", 0) &&
                   write_entry(archive, "dev/console", S_IFCHR | 0600, makedev(5, 1), "", 0) &&
                   write_entry(archive, "mnt", S_IFDIR | 0755, 0, "", 0) &&
                   write_entry(archive, "init", S_IFREG | 0755, 0, agent, size) &&
                   write_entry(archive, "TRAILER!!!", 0, 0, "", 0);
    return written || error_from_errno(err, "write the initrd");
}

int boot_make_initrd(const char *folder, struct error *err)
{
    auto_close int archive = memfd_create("initrd", MFD_CLOEXEC);
    if (archive < 0)
        error_format_errno(err, "make the initrd");
    return archive >= 0 && task_offload(write_initrd, &(struct initrd){archive, folder}, err)
               ? take_fd(&archive)
               : -1;
}

bool boot_make_disk(const char *folder, uint64_t id, uint32_t size_mb, struct error *err)
{
    auto_cleanup(fd_list_close) struct fd_list files = {0};
    if (!fd_list_add(&files, record_create(folder, FILE_DISK, id, err), NULL))
        return false;
    int raw = memfd_create("disk", MFD_CLOEXEC);
    if (!fd_list_add(&files, raw, NULL) || ftruncate(raw, (off_t)(size_mb * MIB)) < 0)
        return error_from_errno(err, "make a disk of %u MiB", size_mb);
    /* No journal: a guest that crashes is never booted again, and checkpoints are consistent. The
     * inode tables are left as they are, since the disk reads as zeros. */
    const struct process_options options = {.fds = &raw, .fd_count = 1};
    return process_run(ARGV("mkfs.ext4", "-q", "-F", "-b", "4096", "-m", "0", "-O",
                            "^has_journal,^resize_inode,sparse_super2", "-E",
                            "lazy_itable_init=1,num_backup_sb=0", "/proc/self/fd/3"),
                       &options, MKFS_TIMEOUT_MS * time_scale(), NULL, err) &&
           vmm_run_tool("import", NULL, files.fds, files.count, err);
}

char *boot_command_line(size_t image_count)
{
    /* Without the timer check, which a busy host fails; with a TSC that is never doubted, since a
     * snapshot looks like a jump in it. Free memory is reported in runs of 256 KiB and up.
     * Interrupts go to the vCPU that the agent keeps to. */
    char *line = xstrdup("quiet no_timer_check tsc=reliable page_reporting.page_reporting_order=6"
                         " irqaffinity=0 -- --disk /dev/vda --layers");
    for (size_t i = 0; i < image_count; i++) {
        auto_free char *before = line;
        line = xasprintf("%s%c/dev/pmem%zu", before, i == 0 ? ' ' : ',', i);
    }
    return line;
}
