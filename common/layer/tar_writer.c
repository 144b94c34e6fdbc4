#include "common/layer/tar_writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/layer/tar_format.h"

enum {
    BUFFER_SIZE = 256 << 10,
    XATTR_BYTES_MAX = 64 << 10,
    NOBODY = 65534,
};

struct tar_writer {
    uint32_t id_shift;
    tar_sink *sink;
    void *context;
    struct table first_names; /* of files with several, by inode */
    char xattr_names[XATTR_BYTES_MAX], xattr_value[XATTR_BYTES_MAX];
    size_t used;
    char buffer[BUFFER_SIZE];
};

struct member {
    const char *path, *target;
    enum tar_type type;
    uint64_t mode, uid, gid, size, mtime;
};

struct tar_writer *tar_writer_new(uint32_t id_shift, tar_sink *sink, void *context)
{
    struct tar_writer *writer = xnew(struct tar_writer);
    writer->id_shift = id_shift;
    writer->sink = sink;
    writer->context = context;
    return writer;
}

void tar_writer_free(struct tar_writer *writer)
{
    table_clear(&writer->first_names, free);
    free(writer);
}

static bool flush(struct tar_writer *writer, struct error *err)
{
    size_t size = writer->used;
    writer->used = 0;
    return size == 0 || writer->sink(writer->buffer, size, writer->context, err);
}

/* Zeros if `data` is NULL. */
static bool put(struct tar_writer *writer, const char *data, uint64_t size, struct error *err)
{
    for (uint64_t done = 0; done < size;) {
        size_t count = MIN(size - done, BUFFER_SIZE - writer->used);
        if (data)
            memcpy(writer->buffer + writer->used, data + done, count);
        else
            memset(writer->buffer + writer->used, 0, count);
        writer->used += count;
        done += count;
        if (writer->used == BUFFER_SIZE && !flush(writer, err))
            return false;
    }
    return true;
}

/* "LENGTH KEY=VALUE\n", in which the length counts its own digits. */
static void add_record(FILE *records, const char *prefix, const char *key, const void *value,
                       size_t size)
{
    size_t rest = strlen(prefix) + strlen(key) + size + strlen(" =\n");
    size_t length = rest + 1;
    while (length != rest + (size_t)snprintf(NULL, 0, "%zu", length))
        length++;
    fprintf(records, "%zu %s%s=", length, prefix, key);
    fwrite(value, 1, size, records);
    fputc('\n', records);
}

/* What does not fit in its field goes to `records`. */
static void set_number(char *field, size_t size, uint64_t value, const char *key, FILE *records)
{
    char text[24];
    if (text_format(field, size, "%0*" PRIo64, (int)size - 1, value))
        return;
    text_format(field, size, "%0*o", (int)size - 1, 0U);
    text_format(text, sizeof(text), "%" PRIu64, value);
    add_record(records, "", key, text, strlen(text));
}

static void set_text(char *field, size_t size, const char *value, const char *key, FILE *records)
{
    size_t length = strlen(value);
    memcpy(field, value, MIN(length, size));
    if (length > size)
        add_record(records, "", key, value, length);
}

static void fill_header(struct tar_header *header, const struct member *member, FILE *records)
{
    *header = (struct tar_header){.type = (char)member->type, .magic = "ustar", .version = "00"};
    set_text(header->name, sizeof(header->name), member->path, "path", records);
    if (member->target)
        set_text(header->target, sizeof(header->target), member->target, "linkpath", records);
    set_number(header->mode, sizeof(header->mode), member->mode, "mode", records);
    set_number(header->uid, sizeof(header->uid), member->uid, "uid", records);
    set_number(header->gid, sizeof(header->gid), member->gid, "gid", records);
    set_number(header->size, sizeof(header->size), member->size, "size", records);
    set_number(header->mtime, sizeof(header->mtime), member->mtime, "mtime", records);
    text_format(header->checksum, sizeof(header->checksum), "%06o", tar_checksum(header));
}

/* Seen from outside a user namespace, a file capability names that namespace's root. */
static size_t make_capability_portable(char *value, size_t size)
{
    if (size != XATTR_CAPS_SZ_3)
        return size;
    value[3] = VFS_CAP_REVISION_2 >> 24;
    return XATTR_CAPS_SZ_2;
}

static void add_xattrs(struct tar_writer *writer, int fd, FILE *records)
{
    ssize_t total = flistxattr(fd, writer->xattr_names, sizeof(writer->xattr_names));
    for (ssize_t at = 0; at < total; at += (ssize_t)strlen(writer->xattr_names + at) + 1) {
        const char *name = writer->xattr_names + at;
        bool capability = text_equal(name, "security.capability");
        if (!(capability || text_after(name, "user.")) || text_after(name, "user.overlay.") ||
            strchr(name, '='))
            continue;
        ssize_t size = fgetxattr(fd, name, writer->xattr_value, sizeof(writer->xattr_value));
        if (size >= 0)
            add_record(records, TAR_XATTR_PREFIX, name, writer->xattr_value,
                       capability ? make_capability_portable(writer->xattr_value, (size_t)size)
                                  : (size_t)size);
    }
}

/* With the extended attributes of `fd`, unless that is -1. */
static bool put_header(struct tar_writer *writer, const struct member *member, int fd,
                       struct error *err)
{
    auto_free char *text = NULL;
    size_t size = 0;
    auto_fclose FILE *records = open_memstream(&text, &size);
    if (!records)
        return error_from_errno(err, "describe '%s'", member->path);
    struct tar_header header, extension;
    fill_header(&header, member, records);
    if (fd >= 0)
        add_xattrs(writer, fd, records);
    fflush(records);

    if (size > 0) {
        struct member pax = {.path = "PaxHeader", .type = TAR_PAX, .mode = 0644, .size = size};
        fill_header(&extension, &pax, records);
        if (!put(writer, (char *)&extension, TAR_BLOCK, err) || !put(writer, text, size, err) ||
            !put(writer, NULL, tar_padding(size), err))
            return false;
    }
    return put(writer, (char *)&header, TAR_BLOCK, err);
}

/* A file that has shrunk since its header was written is made up with zeros. */
static bool put_content(struct tar_writer *writer, int fd, const struct member *member,
                        struct error *err)
{
    uint64_t left = member->size;
    while (left > 0) {
        ssize_t count =
            read(fd, writer->buffer + writer->used, MIN(left, BUFFER_SIZE - writer->used));
        if (count < 0)
            return error_from_errno(err, "read '%s'", member->path);
        if (count == 0)
            break;
        left -= (size_t)count;
        writer->used += (size_t)count;
        if (writer->used == BUFFER_SIZE && !flush(writer, err))
            return false;
    }
    return put(writer, NULL, left + tar_padding(member->size), err);
}

static const char *earlier_name(struct tar_writer *writer, const struct stat *status,
                                const char *path)
{
    char key[40];
    if (status->st_nlink < 2)
        return NULL;
    text_format(key, sizeof(key), "%jx:%jx", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    const char *first = table_get(&writer->first_names, key);
    if (!first)
        table_put(&writer->first_names, key, xstrdup(path));
    return first;
}

static uint32_t unshifted(const struct tar_writer *writer, uint32_t id)
{
    return id >= writer->id_shift ? id - writer->id_shift : NOBODY;
}

bool tar_writer_add(struct tar_writer *writer, int folder, const char *name,
                    const struct stat *status, const char *path, struct error *err)
{
    struct member member = {
        .path = path,
        .mode = status->st_mode & 07777,
        .uid = unshifted(writer, status->st_uid),
        .gid = unshifted(writer, status->st_gid),
        .mtime = (uint64_t)MAX(status->st_mtime, 0),
    };
    char target[PATH_MAX] = "";
    switch (status->st_mode & S_IFMT) {
    case S_IFLNK:
        if (readlinkat(folder, name, target, sizeof(target) - 1) < 0)
            return error_from_errno(err, "read the link '%s'", path);
        member.type = TAR_SYMLINK;
        member.target = target;
        return put_header(writer, &member, -1, err);
    case S_IFIFO:
        member.type = TAR_FIFO;
        return put_header(writer, &member, -1, err);
    case S_IFREG:
        member.target = earlier_name(writer, status, path);
        member.type = member.target ? TAR_HARD_LINK : TAR_FILE;
        if (member.target)
            return put_header(writer, &member, -1, err);
        member.size = (uint64_t)status->st_size;
        break;
    case S_IFDIR:
        member.type = TAR_FOLDER;
        break;
    default:
        return true;
    }
    auto_close int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open '%s'", path);
    return put_header(writer, &member, fd, err) && put_content(writer, fd, &member, err);
}

bool tar_writer_add_marker(struct tar_writer *writer, const char *path, struct error *err)
{
    return put_header(writer, &(struct member){.path = path, .type = TAR_FILE}, -1, err);
}

bool tar_writer_finish(struct tar_writer *writer, struct error *err)
{
    return put(writer, NULL, 2 * TAR_BLOCK, err) && flush(writer, err);
}
