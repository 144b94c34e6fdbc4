#include "cubectl/remote/extract.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

enum {
    PIECE_SIZE = 64 << 10,
    /* libarchive refuses "..", an absolute path, and a link on the way to a member or to the file
     * of a hard link. A file takes the place of another only when it is whole. */
    DISK_OPTIONS = ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS |
                   ARCHIVE_EXTRACT_SECURE_SYMLINKS | ARCHIVE_EXTRACT_SAFE_WRITES |
                   ARCHIVE_EXTRACT_TIME,
};

struct extraction {
    extract_source *source;
    void *context;
    struct archive *reader, *disk;
    char *theirs;     /* the archive's name for the target */
    const char *ours; /* and its name in the current folder */
    struct error source_failure;
    char piece[PIECE_SIZE];
};

static la_ssize_t on_read(struct archive *reader, void *argument, const void **data)
{
    (void)reader;
    struct extraction *extraction = argument;
    *data = extraction->piece;
    return extraction->source(extraction->context, extraction->piece, PIECE_SIZE,
                              &extraction->source_failure);
}

static bool fail(const struct extraction *extraction, struct archive *archive, const char *name,
                 struct error *err)
{
    const char *cause = archive_error_string(archive);
    if (extraction->source_failure.code)
        return error_set(err, ERROR_UNAVAILABLE, "the copy was cut short at %s: %s", name,
                         extraction->source_failure.message);
    bool from_system = archive == extraction->disk && archive_errno(archive) > 0;
    return error_set(err, ERROR_INVALID, "copy %s: %s%s%s", name, cause ? cause : "bad archive",
                     from_system ? ": " : "", from_system ? strerror(archive_errno(archive)) : "");
}

/* Our path for one of the archive's, on the heap, or NULL. */
static char *place(const struct extraction *extraction, const char *path, struct error *err)
{
    const char *rest = path ? text_after(path, extraction->theirs) : NULL;
    auto_free char *copy = xstrdup(rest ? rest : "");
    /* "NAME/" and "NAME/." are the target itself, which must not become a link. */
    const char *last = basename(copy);
    if (rest && *rest == '/' && !text_equal(last, "/") && !text_equal(last, "."))
        return xasprintf("%s%s", extraction->ours, rest);
    error_format(err, ERROR_INVALID, "the sandbox sent '%s', which is outside what was asked for",
                 path ? path : "");
    return NULL;
}

static bool place_first(struct extraction *extraction, struct archive_entry *entry,
                        struct error *err)
{
    const char *path = archive_entry_pathname(entry);
    mode_t type = archive_entry_filetype(entry);
    struct stat existing;
    if (!path || archive_entry_hardlink(entry) || (type != AE_IFREG && type != AE_IFDIR))
        return error_set(err, ERROR_INVALID, "the source is neither a file nor a folder");
    if (lstat(extraction->ours, &existing) == 0 && (existing.st_mode & S_IFMT) != type)
        return error_set(err, ERROR_INVALID, "%s exists, and is not a %s", extraction->ours,
                         type == AE_IFDIR ? "folder" : "regular file");
    extraction->theirs = xstrndup(path, strlen(path) - text_ends_with(path, "/"));
    archive_entry_copy_pathname(entry, extraction->ours);
    return true;
}

static bool place_next(const struct extraction *extraction, struct archive_entry *entry,
                       struct error *err)
{
    const char *original = archive_entry_hardlink(entry);
    mode_t type = archive_entry_filetype(entry);
    auto_free char *path = place(extraction, archive_entry_pathname(entry), err);
    auto_free char *linked = path && original ? place(extraction, original, err) : NULL;
    if (!path || (original && !linked))
        return false;
    if (original ? archive_entry_size(entry) > 0
                 : type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFIFO)
        return error_set(err, ERROR_INVALID, "%s is a device, or of an unknown type", path);
    archive_entry_copy_pathname(entry, path);
    if (linked)
        archive_entry_copy_hardlink(entry, linked);
    return true;
}

static bool write_member(const struct extraction *extraction, struct archive_entry *entry,
                         struct error *err)
{
    const char *name = archive_entry_pathname(entry);
    archive_entry_set_perm(entry, archive_entry_perm(entry) & 0777);
    if (archive_write_header(extraction->disk, entry) != ARCHIVE_OK)
        return fail(extraction, extraction->disk, name, err);
    const void *data;
    size_t size;
    la_int64_t offset;
    int result;
    while ((result = archive_read_data_block(extraction->reader, &data, &size, &offset)) ==
           ARCHIVE_OK)
        if (archive_write_data_block(extraction->disk, data, size, offset) < 0)
            return fail(extraction, extraction->disk, name, err);
    if (result != ARCHIVE_EOF)
        return fail(extraction, extraction->reader, name, err);
    return archive_write_finish_entry(extraction->disk) == ARCHIVE_OK ||
           fail(extraction, extraction->disk, name, err);
}

static bool write_members(struct extraction *extraction, struct error *err)
{
    struct archive_entry *entry;
    int result = archive_read_open(extraction->reader, extraction, NULL, on_read, NULL);
    /* The warning is of a name that is not in our locale, which is kept byte for byte. */
    while (result >= ARCHIVE_WARN &&
           (result = archive_read_next_header(extraction->reader, &entry)) != ARCHIVE_EOF &&
           result >= ARCHIVE_WARN && result != ARCHIVE_RETRY) {
        bool placed = extraction->theirs ? place_next(extraction, entry, err)
                                         : place_first(extraction, entry, err);
        if (!placed || !write_member(extraction, entry, err))
            return false;
    }
    if (result != ARCHIVE_EOF || !extraction->theirs)
        return fail(extraction, extraction->reader, extraction->ours, err);
    return archive_write_close(extraction->disk) == ARCHIVE_OK ||
           fail(extraction, extraction->disk, extraction->ours, err);
}

bool extract_archive(extract_source *source, void *context, const char *target, struct error *err)
{
    auto_free char *parent = xstrdup(target), *name = xstrdup(target);
    if (chdir(dirname(parent)) < 0)
        return error_from_errno(err, "write %s", target);
    auto_free struct extraction *extraction = xnew(struct extraction);
    extraction->source = source;
    extraction->context = context;
    extraction->ours = text_equal(target, "/") ? "." : basename(name);
    extraction->reader = archive_read_new();
    extraction->disk = archive_write_disk_new();
    archive_read_support_format_tar(extraction->reader);
    archive_write_disk_set_options(extraction->disk, DISK_OPTIONS);
    bool whole = write_members(extraction, err);
    archive_read_free(extraction->reader);
    archive_write_free(extraction->disk);
    free(extraction->theirs);
    return whole;
}
