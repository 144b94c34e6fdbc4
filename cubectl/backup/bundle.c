#include "cubectl/backup/bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/tls/digest.h"

#define MANIFEST "manifest.json"
#define FORMAT "cubicle-backup"

enum {
    VERSION = 1,
    MANIFEST_MAX = 1 << 20,
    BLOCK_SIZE = 64 << 10,
    FILE_NAME_MAX = 255,
};

const char *const bundle_folders[] = {"scheduler", "tls", "api", "proxy", NULL};
const char *const bundle_files[] = {"admin.key", "metrics.token", "cubicle.conf", NULL};

static void cleanup_archive(struct archive **archive)
{
    archive_free(*archive);
}

#define auto_archive auto_cleanup(cleanup_archive)

static bool archive_failed(struct archive *archive, struct error *err)
{
    const char *cause = archive_error_string(archive);
    return error_set(err, archive_errno(archive) == ENOSPC ? ERROR_NO_SPACE : ERROR_CORRUPT, "%s",
                     cause ? cause : "it is cut short");
}

/* A member's entry in the manifest, or NULL. */
static json_t *describe(int fd, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0) {
        error_format_errno(err, "look at a file");
        return NULL;
    }
    struct digest *digest = digest_new();
    bool read = digest_add_file(digest, fd, 0, (uint64_t)status.st_size, err);
    char text[DIGEST_TEXT_SIZE];
    digest_finish(digest, text);
    return read ? json_pack("{sI si ss}", "size", (json_int_t)status.st_size, "mode",
                            (int)(status.st_mode & 0666), "sha256", text)
                : NULL;
}

static int64_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool begin_member(struct archive *archive, const char *name, int64_t size, struct error *err)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | 0600);
    archive_entry_set_size(entry, size);
    archive_entry_set_mtime(entry, clock_wall_ms() / 1000, 0);
    int status = archive_write_header(archive, entry);
    archive_entry_free(entry);
    return status == ARCHIVE_OK || archive_failed(archive, err);
}

static bool write_data(struct archive *archive, const void *data, size_t size, struct error *err)
{
    return archive_write_data(archive, data, size) == (ssize_t)size || archive_failed(archive, err);
}

static bool write_member(struct archive *archive, const struct bundle_member *member, int64_t size,
                         struct error *err)
{
    if (!begin_member(archive, member->name, size, err))
        return false;
    char block[BLOCK_SIZE];
    for (int64_t done = 0; done < size; done += BLOCK_SIZE) {
        size_t length = (size_t)MIN(size - done, BLOCK_SIZE);
        if (!file_read_at(member->fd, block, length, (uint64_t)done))
            return error_from_errno(err, "read %s", member->name);
        if (!write_data(archive, block, length, err))
            return false;
    }
    return true;
}

static bool write_archive(int fd, const json_t *manifest, const struct bundle_member *members,
                          size_t count, struct error *err)
{
    auto_archive struct archive *archive = archive_write_new();
    if (archive_write_set_format_pax_restricted(archive) ||
        archive_write_add_filter_zstd(archive) || archive_write_open_fd(archive, fd))
        return archive_failed(archive, err);
    auto_free char *text = json_dumps(manifest, JSON_INDENT(2));
    if (!begin_member(archive, MANIFEST, (int64_t)strlen(text), err) ||
        !write_data(archive, text, strlen(text), err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_object_get(json_object_get(manifest, "files"), members[i].name);
        if (!write_member(archive, &members[i], number_of(entry, "size"), err))
            return false;
    }
    return archive_write_close(archive) == ARCHIVE_OK || archive_failed(archive, err);
}

json_t *bundle_write(int fd, const struct bundle_member *members, size_t count, struct error *err)
{
    char now[CLOCK_TEXT_SIZE];
    auto_json json_t *manifest =
        json_pack("{ss si ss ss s{}}", "format", FORMAT, "version", VERSION, "release",
                  CUBE_VERSION, "createdAt", clock_format(clock_wall_ms(), now), "files");
    for (size_t i = 0; i < count; i++) {
        json_t *entry = describe(members[i].fd, err);
        if (!entry)
            return NULL;
        json_object_set_new(json_object_get(manifest, "files"), members[i].name, entry);
    }
    return write_archive(fd, manifest, members, count, err) ? take_pointer(&manifest) : NULL;
}

static bool is_member_name(const char *name)
{
    for (const char *const *file = bundle_files; *file; file++) {
        if (text_equal(name, *file))
            return true;
    }
    for (const char *const *folder = bundle_folders; *folder; folder++) {
        const char *rest = text_after(name, *folder);
        if (rest && *rest == '/' && text_is_name(rest + 1, FILE_NAME_MAX))
            return true;
    }
    return false;
}

static bool read_manifest(struct archive *archive, json_t **manifest, struct error *err)
{
    struct archive_entry *entry;
    auto_free char *text = xmalloc(MANIFEST_MAX);
    ssize_t size = archive_read_next_header(archive, &entry) == ARCHIVE_OK
                       ? archive_read_data(archive, text, MANIFEST_MAX)
                       : -1;
    *manifest = size > 0 ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
    if (!text_equal(json_get_text(*manifest, "format"), FORMAT))
        return error_set(err, ERROR_CORRUPT, "it is damaged, or is not a backup of Cubicle's");
    if (number_of(*manifest, "version") != VERSION)
        return error_set(err, ERROR_CORRUPT,
                         "it has version %jd of the format, from release %.32s, but this release "
                         "knows only %d",
                         (intmax_t)number_of(*manifest, "version"),
                         json_get_text(*manifest, "release"), VERSION);
    return json_object_get(json_object_get(*manifest, "files"), BUNDLE_DATABASE) ||
           error_set(err, ERROR_CORRUPT, "it has no database");
}

static bool read_member(struct archive *archive, struct archive_entry *entry, const json_t *files,
                        const char *folder, struct error *err)
{
    const char *name = archive_entry_pathname(entry);
    const json_t *expected = name && is_member_name(name) ? json_object_get(files, name) : NULL;
    if (!expected || archive_entry_size(entry) != number_of(expected, "size"))
        return error_set(err, ERROR_CORRUPT, "it holds a file that does not belong in it");
    auto_free char *path = xasprintf("%s/%s", folder, name), *parent = xstrdup(path);
    if (!folder_make(dirname(parent), 0700, err))
        return false;
    auto_close int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fchmod(fd, (mode_t)number_of(expected, "mode") & 0666) < 0)
        return error_from_errno(err, "make %s", path);
    if (archive_read_data_into_fd(archive, fd) != ARCHIVE_OK)
        return archive_failed(archive, err);
    auto_json json_t *found = describe(fd, err);
    if (!found)
        return false;
    if (!text_equal(json_get_text(found, "sha256"), json_get_text(expected, "sha256")))
        return error_set(err, ERROR_CORRUPT, "its copy of %s is damaged", name);
    return fsync(fd) == 0 || error_from_errno(err, "sync %s", path);
}

static bool read_members(struct archive *archive, const json_t *files, const char *folder,
                         struct error *err)
{
    size_t count = 0;
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF; count++) {
        if (status != ARCHIVE_OK)
            return archive_failed(archive, err);
        if (!read_member(archive, entry, files, folder, err))
            return false;
    }
    return count == json_object_size(files) || error_set(err, ERROR_CORRUPT, "it is cut short");
}

json_t *bundle_read(const char *path, const char *folder, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_format_errno(err, "open %s", path);
        return NULL;
    }
    auto_archive struct archive *archive = archive_read_new();
    archive_read_support_format_tar(archive);
    archive_read_support_filter_zstd(archive);
    /* If this fails, so does reading the manifest. */
    archive_read_open_fd(archive, fd, BLOCK_SIZE);
    auto_json json_t *manifest = NULL;
    if (read_manifest(archive, &manifest, err) &&
        read_members(archive, json_object_get(manifest, "files"), folder, err))
        return take_pointer(&manifest);
    error_format_prefix(err, "%s", path);
    return NULL;
}
