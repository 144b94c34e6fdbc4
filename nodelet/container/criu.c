#include "nodelet/container/criu.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "nodelet/backend/backend.h"
#include "nodelet/config/settings.h"
#include "nodelet/container/criu_helper.h"
#include "nodelet/container/disk.h"
#include "nodelet/container/helper.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/machine/files.h"
#include "nodelet/machine/stored.h"
#include "nodelet/network/network.h"
#include "proto/node_store.pb-c.h"

#define RECORD "processes"

enum {
    PROBE_TIMEOUT_MS = 30000,
};

static bool usable;

static char *path_in(const char *folder, const char *name)
{
    return xasprintf("%s/%s", folder, name);
}

static bool exists_in(const char *folder, const char *name)
{
    auto_free char *path = path_in(folder, name);
    return file_exists(path);
}

static bool share(const char *from, const char *to, const char *name, struct error *err)
{
    auto_free char *source = path_in(from, name);
    auto_free char *target = path_in(to, name);
    return files_share(source, target, err);
}

static bool probe(struct error *err)
{
    if (!settings()->criu)
        return error_set(err, ERROR_UNSUPPORTED, "the setting criu is off");
    if (!process_available("criu"))
        return error_set(err, ERROR_UNSUPPORTED, "criu is not in PATH; install the package criu");
    return process_run(ARGV("criu", "check", "--no-default-config", "-v1"), NULL,
                       PROBE_TIMEOUT_MS * time_scale(), NULL, err);
}

bool criu_setup(struct error *err)
{
    usable = probe(err);
    if (usable)
        log_info("containers' memory is saved with CRIU");
    else
        log_info("containers' memory is not saved: %s", err->message);
    return true;
}

bool criu_prepare(const struct machine *machine, struct error *err)
{
    if (!usable || machine->backend != &backend_container)
        return true;
    auto_free char *boot_id = path_in(machine->folder, CRIU_BOOT_ID);
    return helper_write_boot_id(boot_id, err);
}

void criu_forgo(const struct machine *machine)
{
    auto_free char *boot_id = path_in(machine->folder, CRIU_BOOT_ID);
    unlink(boot_id);
}

bool criu_is_prepared(const struct machine *machine)
{
    return usable && exists_in(machine->folder, CRIU_BOOT_ID);
}

/* A pipe with a name, so that a later nodelet can tell whether the helper still writes to it. */
static char *outcome_path(const struct machine *machine)
{
    return path_in(machine->folder, "dumping");
}

/* Reads to the end, and keeps what fits. */
static void read_outcome(int fd, char *text, size_t size)
{
    size_t length = 0;
    char rest[256];
    for (ssize_t count;
         (count = stream_read_some(fd, rest, sizeof rest, TASK_FOREVER, NULL)) > 0;) {
        size_t kept = MIN((size_t)count, size - 1 - length);
        memcpy(text + length, rest, kept);
        length += kept;
    }
    text[length] = '\0';
}

/* The helper may not end before the container is thawed. */
static void reap(void *argument)
{
    auto_free pid_t *helper = argument;
    process_wait(*helper, TASK_FOREVER, &(int){0});
}

bool criu_dump(const struct machine *machine, const char *folder, struct error *err)
{
    auto_free char *path = outcome_path(machine);
    mkfifo(path, 0600);
    auto_close int reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    /* It reads too, so that it is not signalled if we die. */
    auto_close int writer = reader < 0 ? -1 : open(path, O_RDWR | O_CLOEXEC);
    if (writer < 0)
        return error_from_errno(err, "open %s", path);

    auto_free char *pid = xasprintf("%d", machine->pid);
    auto_free char *group = cgroup_freezer_path(machine->cgroup);
    struct process_options options = {
        .output = writer, .directory = machine->folder, .own_session = true};
    pid_t helper = process_start(
        ARGV(OWN_PROGRAM, HELPER_OPTION, "dump", pid, machine->channel, group, folder), &options,
        err);
    close_fd(&writer);
    if (helper < 0)
        return false;
    task_start(reap, xmemdup(&helper, sizeof helper));
    char outcome[ERROR_MESSAGE_MAX];
    read_outcome(reader, outcome, sizeof outcome);
    return text_equal(outcome, "\n") ||
           error_set(err, ERROR_INTERNAL, "%s", *outcome ? text_trim(outcome) : "the helper ended");
}

void criu_await_dump(const struct machine *machine)
{
    auto_free char *path = outcome_path(machine);
    auto_close int reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader >= 0)
        read_outcome(reader, (char[1]){0}, 1);
}

static bool is_ours(const char *name)
{
    return text_ends_with(name, CRIU_IMAGE_SUFFIX) || text_equal(name, CRIU_BOOT_ID);
}

struct sealing {
    const char *machine, *folder;
    Cube__StoredProcesses *record;
    uint64_t size;
};

static bool seal_file(struct sealing *job, const char *name, struct error *err)
{
    auto_free char *path = path_in(job->folder, name);
    Cube__StoredFile file = CUBE__STORED_FILE__INIT;
    file.name = (char *)name;
    struct stat status;
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* There are dozens, and syncs that find the data written share one commit of the journal. */
    (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (!disk_checksum(path, &file.checksum, err))
        return false;
    if (fstat(fd, &status) == 0 && status.st_nlink == 1)
        job->size += (uint64_t)status.st_size;
    array_append(job->record->files, job->record->n_files, message_copy(&file));
    return true;
}

static bool seal_work(void *argument, struct error *err)
{
    struct sealing *job = argument;
    if (!share(job->machine, job->folder, CRIU_BOOT_ID, err))
        return false;
    auto_closedir DIR *listing = opendir(job->folder);
    if (!listing)
        return error_from_errno(err, "list %s", job->folder);
    for (struct dirent *entry; (entry = readdir(listing));)
        if (is_ours(entry->d_name) && !seal_file(job, entry->d_name, err))
            return false;
    for (size_t i = 0; i < job->record->n_files; i++) {
        auto_free char *path = path_in(job->folder, job->record->files[i]->name);
        if (!file_sync(path, err))
            return false;
    }
    return true;
}

bool criu_seal(const struct machine *machine, const char *folder, uint64_t *size, struct error *err)
{
    auto_message Cube__StoredProcesses *record = xnew(Cube__StoredProcesses);
    cube__stored_processes__init(record);
    struct sealing job = {machine->folder, folder, record, 0};
    bool sealed = task_offload(seal_work, &job, err) &&
                  stored_save(folder, RECORD, record, STORED_DURABLE, err);
    *size += job.size;
    return sealed;
}

static bool discard_work(void *folder, struct error *err)
{
    (void)err;
    auto_closedir DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (is_ours(entry->d_name) || text_equal(entry->d_name, RECORD))
            unlinkat(dirfd(listing), entry->d_name, 0);
    return true;
}

void criu_discard(const char *folder)
{
    task_offload(discard_work, (void *)folder, NULL);
}

bool criu_is_in(const char *checkpoint)
{
    return exists_in(checkpoint, RECORD);
}

static bool lay_out_file(const Cube__StoredFile *file, const char *checkpoint, const char *target,
                         struct error *err)
{
    auto_free char *path = path_in(checkpoint, file->name);
    uint64_t checksum;
    if (strchr(file->name, '/') || !file_exists(path))
        return error_set(err, ERROR_CORRUPT, "%s is missing", path);
    if (!disk_checksum(path, &checksum, err))
        return false;
    if (checksum != file->checksum)
        return error_set(err, ERROR_CORRUPT, "%s is damaged: its checksum is wrong", path);
    /* Parts of CRIU read it from inside the container's user namespace. */
    if (chmod(path, 0644) < 0)
        return error_from_errno(err, "open up %s", path);
    return share(checkpoint, target, file->name, err);
}

bool criu_lay_out(const struct machine *machine, const char *checkpoint, struct error *err)
{
    if (!usable)
        return error_set(err, ERROR_CORRUPT,
                         "its memory was saved with CRIU, which this node cannot use");
    auto_message Cube__StoredProcesses *record =
        stored_load(checkpoint, RECORD, &cube__stored_processes__descriptor, err);
    auto_free char *images = path_in(machine->folder, CRIU_IMAGES);
    if (!record || !folder_make(images, 0755, err))
        return false;
    if (chmod(images, 0755) < 0)
        return error_from_errno(err, "open up %s", images);
    for (size_t i = 0; i < record->n_files; i++) {
        bool image = text_ends_with(record->files[i]->name, CRIU_IMAGE_SUFFIX);
        if (!lay_out_file(record->files[i], checkpoint, image ? images : machine->folder, err))
            return false;
    }
    return true;
}

bool criu_connect(const struct machine *machine, int socket, struct error *err)
{
    pid_t pid;
    return !stream_read(socket, &pid, sizeof pid, CRIU_TIMEOUT_MS * time_scale(), NULL) ||
           (network_add_veth(machine->id, pid, err) &&
            stream_write(socket, "", 1, TASK_FOREVER, err));
}
