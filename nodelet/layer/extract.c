#include "nodelet/layer/extract.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"

struct extraction {
    struct filetree *tree;
    int root;
    uid_t first_id;
    uint32_t id_count;
    struct error *err;
};

/* Access lists are left out, since they hold ids. So is all where the file system has none. */
static bool set_xattrs(int fd, const struct file_attributes *attributes)
{
    for (size_t i = 0; i < attributes->xattr_count; i++) {
        const struct file_xattr *xattr = &attributes->xattrs[i];
        if ((text_after(xattr->name, "user.") || text_equal(xattr->name, "security.capability")) &&
            fsetxattr(fd, xattr->name, xattr->value, xattr->size, 0) < 0 && errno != ENOTSUP)
            return false;
    }
    return true;
}

/* `fd` is the file, if it is one that can be opened. A new owner clears the rest, so it is first.
 */
static bool set_attributes(const struct extraction *job, int folder, const char *name, int fd,
                           const struct file_attributes *attributes)
{
    const struct timespec times[] = {attributes->modified, attributes->modified};
    return fchownat(folder, name, job->first_id + attributes->uid, job->first_id + attributes->gid,
                    AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(attributes->mode) ||
            fchmodat(folder, name, attributes->mode & 07777, 0) == 0) &&
           (fd < 0 || set_xattrs(fd, attributes)) &&
           utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool create(int folder, const char *name, const struct file_node *node, int *fd)
{
    switch (node->attributes.mode & S_IFMT) {
    case S_IFDIR:
        return mkdirat(folder, name, 0700) == 0 &&
               (*fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)) >= 0;
    case S_IFLNK:
        return symlinkat(node->target, folder, name) == 0;
    case S_IFIFO:
        return mkfifoat(folder, name, 0600) == 0;
    default:
        *fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        return *fd >= 0 && file_copy_range(node->fd, node->offset, *fd, 0, node->size);
    }
}

static bool fill(const struct extraction *job, int folder, const char *path,
                 const struct file_node *node);

static bool put(const struct extraction *job, int folder, const char *name, const char *path,
                struct file_node *node)
{
    if (node->mark)
        return linkat(job->root, node->mark, folder, name, 0) == 0 ||
               error_from_errno(job->err, "link %.300s", path);
    if (node->attributes.uid >= job->id_count || node->attributes.gid >= job->id_count)
        return error_set(job->err, ERROR_UNSUPPORTED,
                         "%.300s belongs to %u:%u, and a container's ids end at %u", path,
                         node->attributes.uid, node->attributes.gid, job->id_count - 1);
    auto_close int fd = -1;
    if (!create(folder, name, node, &fd))
        return error_from_errno(job->err, "write %.300s", path);
    if (!file_is(node, S_IFDIR))
        node->mark = filetree_keep(job->tree, path, strlen(path));
    else if (!fill(job, fd, path, node))
        return false;
    return set_attributes(job, folder, name, fd, &node->attributes) ||
           error_from_errno(job->err, "set the attributes of %.300s", path);
}

static bool fill(const struct extraction *job, int folder, const char *path,
                 const struct file_node *node)
{
    auto_free const struct table_entry **names = filetree_list(node);
    for (size_t i = 0; i < node->entries.count; i++) {
        struct file_node *child = filetree_child(node, names[i]->key);
        auto_free char *below = xasprintf("%s/%s", path, names[i]->key);
        if (child && !put(job, folder, names[i]->key, below, child))
            return false;
    }
    return true;
}

bool extract_tree(struct filetree *tree, const char *folder, uid_t first_id, uint32_t id_count,
                  struct error *err)
{
    auto_close int root = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_from_errno(err, "open %s", folder);
    const struct extraction job = {tree, root, first_id, id_count, err};
    if (!fill(&job, root, ".", tree->root))
        return false;
    return (set_attributes(&job, root, ".", -1, &tree->root->attributes) && syncfs(root) == 0) ||
           error_from_errno(err, "finish %s", folder);
}
