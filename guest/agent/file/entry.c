#include "guest/agent/file/entry.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/layer/walk.h"
#include "guest/agent/file/path.h"
#include "guest/agent/file/staging.h"

enum {
    PERMISSIONS_SIZE = 16,
    XATTR_NAMES_MAX = 16 << 10,
};

/* The letters that precede "rwx", as Go's file modes print them. */
static const struct {
    mode_t mask, bits;
    char letter;
} mode_letters[] = {
    {S_IFMT, S_IFDIR, 'd'},  {S_IFMT, S_IFLNK, 'L'},  {S_IFMT, S_IFBLK, 'D'},
    {S_IFMT, S_IFCHR, 'D'},  {S_IFMT, S_IFIFO, 'p'},  {S_IFMT, S_IFSOCK, 'S'},
    {S_ISUID, S_ISUID, 'u'}, {S_ISGID, S_ISGID, 'g'}, {S_IFMT, S_IFCHR, 'c'},
    {S_ISVTX, S_ISVTX, 't'},
};

static const uint32_t remote_file_systems[] = {
    NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC,  CIFS_SUPER_MAGIC,
    SMB2_SUPER_MAGIC, FUSE_SUPER_MAGIC, V9FS_MAGIC,
};

static void format_permissions(mode_t mode, char text[PERMISSIONS_SIZE])
{
    size_t used = 0;
    for (size_t i = 0; i < ARRAY_SIZE(mode_letters); i++)
        if ((mode & mode_letters[i].mask) == mode_letters[i].bits)
            text[used++] = mode_letters[i].letter;
    if (used == 0)
        text[used++] = '-';
    for (unsigned bit = 0; bit < 9; bit++)
        text[used++] = mode & (0400U >> bit) ? "rwx"[bit % 3] : '-';
    text[used] = '\0';
}

static void read_metadata(const char *path, Envd__Entry *entry)
{
    char names[XATTR_NAMES_MAX], value[ENTRY_METADATA_MAX + 1];
    ssize_t total = listxattr(path, names, sizeof(names));
    for (ssize_t at = 0; at < total; at += (ssize_t)strlen(names + at) + 1) {
        const char *key = text_after(names + at, ENTRY_METADATA_PREFIX);
        ssize_t size = key ? getxattr(path, names + at, value, ENTRY_METADATA_MAX) : -1;
        if (size < 0)
            continue;
        value[size] = '\0';
        Envd__MapEntry pair = ENVD__MAP_ENTRY__INIT;
        pair.key = (char *)key;
        pair.value = value;
        array_append(entry->metadata, entry->n_metadata, message_copy(&pair));
    }
}

static Envd__Entry *describe(const char *path, const struct stat *status,
                             const struct accounts *accounts)
{
    char permissions[PERMISSIONS_SIZE], owner[ACCOUNT_NAME_SIZE], group[ACCOUNT_NAME_SIZE];
    format_permissions(status->st_mode, permissions);
    accounts_user_name(accounts, status->st_uid, owner);
    accounts_group_name(accounts, status->st_gid, group);
    Envd__Timestamp modified = ENVD__TIMESTAMP__INIT;
    modified.seconds = status->st_mtim.tv_sec;
    modified.nanos = (int32_t)status->st_mtim.tv_nsec;

    Envd__Entry entry = ENVD__ENTRY__INIT;
    entry.name = (char *)path_name(path);
    entry.path = (char *)path;
    entry.size = status->st_size;
    entry.permissions = permissions;
    entry.owner = owner;
    entry.group = group;
    entry.modified_time = &modified;

    struct stat followed = *status;
    auto_free char *target = NULL;
    if (S_ISLNK(status->st_mode)) {
        target = realpath(path, NULL);
        entry.symlink_target = target ? target : (char *)path;
        if (stat(path, &followed) < 0)
            followed.st_mode = 0;
    }
    entry.mode = followed.st_mode & 0777;
    if (S_ISREG(followed.st_mode))
        entry.type = ENVD__FILE_TYPE__FILE_TYPE_FILE;
    else if (S_ISDIR(followed.st_mode))
        entry.type = ENVD__FILE_TYPE__FILE_TYPE_DIRECTORY;

    read_metadata(path, &entry);
    Envd__Entry *copy = message_copy(&entry);
    for (size_t i = 0; i < entry.n_metadata; i++)
        message_free(entry.metadata[i]);
    free(entry.metadata);
    return copy;
}

Envd__Entry *entry_describe(const char *path, const struct accounts *accounts, struct error *err)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return describe(path, &status, accounts);
    if (errno == ENOTDIR)
        errno = ENOENT;
    path_format_error(err, "find", path);
    return NULL;
}

struct listing {
    const char *root;
    unsigned depth;
    const struct accounts *accounts;
    Envd__EntryList list;
};

static bool list_one(struct walk_entry *found, void *context, struct error *err)
{
    struct listing *listing = context;
    bool hidden = staging_role(found->name) != STAGING_NONE;
    found->descend &= found->depth < listing->depth && !hidden;
    if (hidden)
        return true;
    if (listing->list.n_entries == ENTRY_LIST_MAX)
        return error_set(err, ERROR_TOO_LARGE, "'%s' has more than %d entries to that depth",
                         listing->root, ENTRY_LIST_MAX);
    auto_free char *path = path_child(listing->root, found->path);
    array_append(listing->list.entries, listing->list.n_entries,
                 describe(path, &found->status, listing->accounts));
    return true;
}

Envd__EntryList *entry_list(const char *path, unsigned depth, struct error *err)
{
    auto_close int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        path_format_error(err, "list", path);
        return NULL;
    }
    auto_accounts struct accounts accounts;
    accounts_load(&accounts);
    struct listing listing = {path, depth, &accounts, ENVD__ENTRY_LIST__INIT};
    bool whole = walk_tree(root, list_one, &listing, err);
    auto_message Envd__EntryList *list = xmemdup(&listing.list, sizeof(listing.list));
    return whole ? take_pointer(&list) : NULL;
}

bool entry_is_remote(int fd)
{
    struct statfs system;
    struct stat own, root;
    /* gVisor calls its root 9P, though nobody else writes there. */
    if (fstatfs(fd, &system) < 0 ||
        (fstat(fd, &own) == 0 && stat("/", &root) == 0 && own.st_dev == root.st_dev))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(remote_file_systems); i++)
        if ((uint32_t)system.f_type == remote_file_systems[i])
            return true;
    return false;
}
