#include "nodelet/microvm/record.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "nodelet/machine/files.h"
#include "nodelet/microvm/hold.h"

#define RECORD_MAGIC "CUBEUVM\n"

enum {
    RECORD_VERSION = 1,
    RECORD_SIZE_MAX = 16 << 20,
    READ_SIZE = 256 << 10,
    CHECKED_FILES_MAX = 4096,
};

struct record_header {
    char magic[8];
    uint64_t version;
    uint64_t checksum; /* XXH3 of the MicrovmRecord that follows */
};

static const struct {
    const char *prefix;
    uint64_t checked_bytes;
} kinds[FILE_KIND_COUNT] = {
    /* Images are large, and are the template store's to keep. Their superblock tells them apart. */
    [FILE_IMAGE] = {"image-", 64 * KIB},
    [FILE_DISK] = {"disk-", UINT64_MAX},
    [FILE_MEMORY] = {"memory-", UINT64_MAX},
};

/* Files whose checksum has been computed, by inode. A newer entry replaces an older. */
struct checked_file {
    uint64_t device, inode, size, modified_ns, checksum;
};

static struct checked_file checked[CHECKED_FILES_MAX];
static pthread_mutex_t checked_lock = PTHREAD_MUTEX_INITIALIZER;

Cube__MicrovmRecord *record_new(void)
{
    Cube__MicrovmRecord *record = xnew(Cube__MicrovmRecord);
    cube__microvm_record__init(record);
    return record;
}

Cube__MicrovmFile *record_file_new(uint64_t id)
{
    Cube__MicrovmFile *file = xnew(Cube__MicrovmFile);
    cube__microvm_file__init(file);
    file->id = id;
    return file;
}

uint64_t record_random_id(void)
{
    uint64_t id;
    random_bytes(&id, sizeof(id));
    return id;
}

struct file_list record_list(const Cube__MicrovmRecord *record, enum file_kind kind)
{
    const struct file_list lists[FILE_KIND_COUNT] = {
        [FILE_IMAGE] = {record->images, record->n_images},
        [FILE_DISK] = {record->disk, record->n_disk},
        [FILE_MEMORY] = {record->memory, record->n_memory},
    };
    return lists[kind];
}

Cube__MicrovmFile *record_find(const Cube__MicrovmRecord *record, enum file_kind kind, uint64_t id)
{
    struct file_list list = record_list(record, kind);
    for (size_t i = 0; i < list.count; i++) {
        if (list.files[i]->id == id)
            return list.files[i];
    }
    return NULL;
}

char *record_path(char path[PATH_MAX], const char *folder, enum file_kind kind, uint64_t id)
{
    text_format(path, PATH_MAX, "%s/%s%016lx", folder, kinds[kind].prefix, id);
    return path;
}

static int open_file(const char *folder, enum file_kind kind, uint64_t id, int flags,
                     struct error *err)
{
    char path[PATH_MAX];
    int fd = open(record_path(path, folder, kind, id), flags | O_CLOEXEC, 0600);
    if (fd < 0 && errno == ENOENT && !(flags & O_CREAT))
        error_format(err, ERROR_CORRUPT, "the snapshot's file %s is missing", basename(path));
    else if (fd < 0)
        error_format_errno(err, "open %s", path);
    return fd;
}

int record_open(const char *folder, enum file_kind kind, uint64_t id, struct error *err)
{
    return open_file(folder, kind, id, O_RDONLY, err);
}

int record_lend(const char *folder, uint64_t id, struct error *err)
{
    auto_close int fd = record_open(folder, FILE_DISK, id, err);
    return fd >= 0 && hold_mark_lent(fd, folder, err) ? take_fd(&fd) : -1;
}

int record_create(const char *folder, enum file_kind kind, uint64_t id, struct error *err)
{
    return open_file(folder, kind, id, O_RDWR | O_CREAT | O_EXCL, err);
}

static bool check_header(const char *bytes, size_t size, struct error *err)
{
    struct record_header header;
    if (size < sizeof(header) || memcmp(bytes, RECORD_MAGIC, sizeof(header.magic)) != 0)
        return error_set(err, ERROR_CORRUPT, "the snapshot's record is damaged");
    memcpy(&header, bytes, sizeof(header));
    if (header.version != RECORD_VERSION)
        return error_set(err, ERROR_CORRUPT, "the snapshot has version %lu; this node reads %d",
                         header.version, RECORD_VERSION);
    if (header.checksum != XXH3_64bits(bytes + sizeof(header), size - sizeof(header)))
        return error_set(err, ERROR_CORRUPT, "the snapshot's record is damaged: wrong checksum");
    return true;
}

Cube__MicrovmRecord *record_load(const char *folder, struct error *err)
{
    auto_free char *path = xasprintf("%s/microvm", folder);
    size_t size, start = sizeof(struct record_header);
    auto_free char *bytes = file_read(path, RECORD_SIZE_MAX, &size, err);
    if (!bytes && !file_exists(path))
        error_format(err, ERROR_CORRUPT, "the snapshot has no record of a microVM");
    if (!bytes || !check_header(bytes, size, err))
        return NULL;
    Cube__MicrovmRecord *record =
        message_unpack(&cube__microvm_record__descriptor, bytes + start, size - start);
    if (!record)
        error_format(err, ERROR_CORRUPT, "the snapshot's record is malformed");
    return record;
}

bool record_save(const Cube__MicrovmRecord *record, const char *folder, bool durable,
                 struct error *err)
{
    auto_free char *path = xasprintf("%s/microvm", folder);
    size_t size = cube__microvm_record__get_packed_size(record);
    auto_free struct record_header *header = xmalloc(sizeof(*header) + size);
    cube__microvm_record__pack(record, (uint8_t *)(header + 1));
    *header = (struct record_header){RECORD_MAGIC, RECORD_VERSION, XXH3_64bits(header + 1, size)};
    return (durable ? file_replace : file_replace_volatile)(path, header, sizeof(*header) + size,
                                                            0600, err);
}

static bool hash_file(int fd, uint64_t size, uint64_t *checksum, struct error *err)
{
    auto_free uint8_t *buffer = xmalloc(READ_SIZE);
    /* Each piece seeds the next. */
    *checksum = 0;
    for (uint64_t offset = 0; offset < size; offset += READ_SIZE) {
        size_t length = MIN(size - offset, READ_SIZE);
        if (!file_read_at(fd, buffer, length, offset))
            return error_from_errno(err, "read a snapshot's file");
        *checksum = XXH3_64bits_withSeed(buffer, length, *checksum);
    }
    return true;
}

/* Gives the size and checksum of a file. The checksum comes from memory if it was `expected`. */
static bool measure(int fd, enum file_kind kind, const Cube__MicrovmFile *expected,
                    struct checked_file *found, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_from_errno(err, "read a snapshot's file");
    *found = (struct checked_file){
        .device = status.st_dev,
        .inode = status.st_ino,
        .size = (uint64_t)status.st_size,
        .modified_ns = (uint64_t)status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec,
        .checksum = expected->checksum,
    };
    struct checked_file *slot = &checked[status.st_ino % CHECKED_FILES_MAX];
    pthread_mutex_lock(&checked_lock);
    bool known = expected->stored && memcmp(slot, found, sizeof(*found)) == 0;
    pthread_mutex_unlock(&checked_lock);
    if (known)
        return true;
    if (!hash_file(fd, MIN(found->size, kinds[kind].checked_bytes), &found->checksum, err))
        return false;
    pthread_mutex_lock(&checked_lock);
    *slot = *found;
    pthread_mutex_unlock(&checked_lock);
    return true;
}

/* Linux tells once of pages that it failed to write in the background, and may have dropped them.
 */
static bool has_failed_writes(int fd)
{
    return sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) < 0 &&
           (errno == EIO || errno == ENOSPC || errno == EDQUOT);
}

static bool give_up(Cube__MicrovmFile *file, struct error *err)
{
    file->lost = true;
    error_format(err, ERROR_CORRUPT, "the host's disk has lost part of a layer");
    if (err)
        err->system_errno = EIO;
    return false;
}

/* A VMM that can still write to a layer could change it under the sandboxes that come to share it.
 * That one is left with a file that nothing uses. */
static bool take_from_writers(Cube__MicrovmFile *file, enum file_kind kind, const char *folder,
                              struct error *err)
{
    auto_close int fd = record_open(folder, kind, file->id, err);
    if (fd < 0 || hold_has_no_writer(fd))
        return fd >= 0;
    char path[PATH_MAX];
    auto_free char *copy = xasprintf("%s/copy", folder);
    if (files_copy(record_path(path, folder, kind, file->id), copy, NULL, err) &&
        (!has_failed_writes(fd) || give_up(file, err))) {
        hold_set_aside(folder, path);
        if (rename(copy, path) == 0)
            return true;
        error_format_errno(err, "replace %s", path);
    }
    unlink(copy);
    return false;
}

/* After a failed sync Linux takes the pages for written, so a second would pass and write none. */
static bool write_again(const char *folder, enum file_kind kind, uint64_t id, struct error *err)
{
    auto_close int fd = open_file(folder, kind, id, O_RDWR, err);
    if (fd < 0)
        return false;
    auto_free uint8_t *buffer = xmalloc(READ_SIZE);
    ssize_t count;
    for (off_t offset = 0; (count = pread(fd, buffer, READ_SIZE, offset)) > 0; offset += count)
        if (!file_write_at(fd, buffer, (size_t)count, (uint64_t)offset))
            break;
    return count == 0 || error_from_errno(err, "write a snapshot's file again");
}

bool record_store_file(Cube__MicrovmFile *file, enum file_kind kind, const char *folder,
                       struct error *err)
{
    if (file->lost)
        return give_up(file, err);
    bool is_layer = kind != FILE_IMAGE, tried = file->checksum != 0;
    if (is_layer && (!take_from_writers(file, kind, folder, err) ||
                     (tried && !write_again(folder, kind, file->id, err))))
        return false;
    auto_close int fd = record_open(folder, kind, file->id, err);
    struct checked_file found;
    if (fd < 0 || !measure(fd, kind, file, &found, err))
        return false;
    /* What a sync failed to write may have been dropped since, so the first checksum stands. It is
     * good only if no write had failed before it was complete. */
    if (tried ? file->checksum != found.checksum : is_layer && has_failed_writes(fd))
        return give_up(file, err);
    file->checksum = found.checksum;
    if (is_layer && fdatasync(fd) < 0)
        return error_from_errno(err, "sync a snapshot's file");
    file->size = found.size;
    file->stored = true;
    return true;
}

bool record_store(Cube__MicrovmRecord *record, const char *folder, uint64_t *added,
                  struct error *err)
{
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
        struct file_list list = record_list(record, kind);
        for (size_t i = 0; i < list.count; i++) {
            if (list.files[i]->stored)
                continue;
            if (!record_store_file(list.files[i], kind, folder, err))
                return false;
            *added += kind == FILE_IMAGE ? 0 : list.files[i]->size;
        }
    }
    return true;
}

bool record_measure(const char *folder, uint64_t *size, struct error *err)
{
    auto_message Cube__MicrovmRecord *record = record_load(folder, err);
    *size = 0;
    for (enum file_kind kind = FILE_DISK; record && kind < FILE_KIND_COUNT; kind++) {
        struct file_list list = record_list(record, kind);
        for (size_t i = 0; i < list.count; i++)
            *size += list.files[i]->size;
    }
    return record != NULL;
}

bool record_verify(const Cube__MicrovmRecord *record, const char *folder, struct error *err)
{
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
        struct file_list list = record_list(record, kind);
        for (size_t i = 0; i < list.count; i++) {
            const Cube__MicrovmFile *file = list.files[i];
            auto_close int fd = record_open(folder, kind, file->id, err);
            struct checked_file found;
            if (fd < 0 || !measure(fd, kind, file, &found, err))
                return false;
            if (found.size != file->size || found.checksum != file->checksum)
                return error_set(err, ERROR_CORRUPT, "the snapshot's file %s%016lx is damaged: %s",
                                 kinds[kind].prefix, file->id,
                                 found.size != file->size ? "wrong size" : "wrong checksum");
        }
    }
    return true;
}

bool record_link_file(const char *from, const char *to, struct error *err)
{
    if (link(from, to) == 0)
        return true;
    if (errno != EXDEV)
        return file_link_or_copy(from, to, err);
    /* A built-in template in a cache on another file system. A copy would have a page cache of its
     * own, which is what images are there to avoid. */
    auto_free char *target = realpath(from, NULL);
    return (target && symlink(target, to) == 0) || error_from_errno(err, "link %s", from);
}

bool record_link(const Cube__MicrovmRecord *record, const char *from, const char *to,
                 struct error *err)
{
    for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
        struct file_list list = record_list(record, kind);
        for (size_t i = 0; i < list.count; i++) {
            char source[PATH_MAX], target[PATH_MAX];
            if (!record_link_file(record_path(source, from, kind, list.files[i]->id),
                                  record_path(target, to, kind, list.files[i]->id), err))
                return false;
        }
    }
    return true;
}

void record_remove_file(const char *folder, enum file_kind kind, uint64_t id)
{
    char path[PATH_MAX];
    hold_set_aside(folder, record_path(path, folder, kind, id));
    unlink(path);
}

static bool is_unlisted_layer(const Cube__MicrovmRecord *record, const char *name,
                              enum file_kind *kind, uint64_t *id)
{
    *kind = text_after(name, kinds[FILE_DISK].prefix) ? FILE_DISK : FILE_MEMORY;
    const char *digits = text_after(name, kinds[*kind].prefix);
    *id = digits ? strtoull(digits, NULL, 16) : 0;
    return digits && !record_find(record, *kind, *id);
}

void record_sweep(const Cube__MicrovmRecord *record, const char *folder, uint64_t disk_top)
{
    auto_closedir DIR *listing = opendir(folder);
    enum file_kind kind;
    uint64_t id;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (is_unlisted_layer(record, entry->d_name, &kind, &id) && id != disk_top)
            record_remove_file(folder, kind, id);
        hold_review(folder, entry->d_name);
    }
}

struct record_strays record_count_strays(const Cube__MicrovmRecord *record, const char *folder)
{
    auto_closedir DIR *listing = opendir(folder);
    struct record_strays strays = {0};
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        enum hold hold = hold_of_name(entry->d_name);
        strays.lent += hold == HOLD_LENT;
        strays.unlisted +=
            hold == HOLD_WRITTEN ||
            is_unlisted_layer(record, entry->d_name, &(enum file_kind){0}, &(uint64_t){0});
    }
    return strays;
}
