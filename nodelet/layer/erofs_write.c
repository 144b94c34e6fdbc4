/* The image is laid out as: the superblock; the content that the tree stored as it was unpacked;
 * content from other files, folders and links; and last the inodes. */
#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/layer/erofs_format.h"

/* Persistent memory is mapped in pieces of this size. */
#define IMAGE_ALIGNMENT (2 * MIB)
/* The first place in the inode area is left empty: programs take inode 0 for a deleted file. */
#define ROOT_OFFSET sizeof(struct erofs_inode)

struct name {
    const char *text;
    struct planned *inode;
};

/* An inode of the image. A node's `mark` points to it. */
struct planned {
    const struct file_node *node;
    uint64_t offset; /* in the inode area */
    uint32_t links;
    size_t xattr_size;
    struct name *names;
    size_t name_count;
    struct planned *next;
};

struct writer {
    struct filetree *tree;
    struct planned *first, **last;
    uint64_t count, area_size;
};

static size_t encode_xattr(uint8_t *out, const struct file_xattr *xattr)
{
    for (size_t prefix = 0; prefix < ARRAY_SIZE(erofs_prefixes); prefix++) {
        const char *name =
            erofs_prefixes[prefix] ? text_after(xattr->name, erofs_prefixes[prefix]) : NULL;
        if (!name)
            continue;
        struct erofs_xattr head = {(uint8_t)strlen(name), (uint8_t)prefix, (uint16_t)xattr->size};
        if (out)
            memcpy(mempcpy(mempcpy(out, &head, sizeof head), name, head.name_size), xattr->value,
                   xattr->size);
        return roundup(sizeof head + head.name_size + xattr->size, 4);
    }
    return 0; /* Linux has no such namespace. */
}

/* Returns their size. With `out` NULL, that is all. */
static size_t encode_xattrs(uint8_t *out, const struct file_node *node)
{
    static const struct file_xattr opaque = {EROFS_OPAQUE_XATTR, "y", 1};
    size_t size = sizeof(struct erofs_xattr_header);
    for (size_t i = 0; i < node->attributes.xattr_count; i++)
        size += encode_xattr(out ? out + size : NULL, &node->attributes.xattrs[i]);
    if (node->opaque)
        size += encode_xattr(out ? out + size : NULL, &opaque);
    return size > sizeof(struct erofs_xattr_header) ? size : 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static struct planned *plan(struct writer *writer, struct file_node *node, struct planned *parent)
{
    struct planned *inode = node->mark;
    if (inode) {
        inode->links++;
        return inode;
    }
    node->mark = inode = xnew(struct planned);
    inode->node = node;
    inode->links = 1;
    inode->offset = writer->area_size;
    inode->xattr_size = encode_xattrs(NULL, node);
    writer->area_size += sizeof(struct erofs_inode);
    writer->area_size += roundup(inode->xattr_size, sizeof(struct erofs_inode));
    writer->count++;
    *writer->last = inode;
    writer->last = &inode->next;
    if (!file_is(node, S_IFDIR))
        return inode;

    parent = parent ? parent : inode;
    inode->links++;
    parent->links += parent != inode;
    inode->names = xcalloc(node->entries.count + 2, sizeof *inode->names);
    inode->names[inode->name_count++] = (struct name){".", inode};
    inode->names[inode->name_count++] = (struct name){"..", parent};
    auto_free const struct table_entry **list = filetree_list(node);
    for (size_t i = 0; list[i]; i++) {
        const struct file_entry *entry = list[i]->value;
        if (filetree_is_new(writer->tree, entry))
            inode->names[inode->name_count++] =
                (struct name){list[i]->key, plan(writer, entry->node, inode)};
    }
    qsort(inode->names, inode->name_count, sizeof *inode->names, compare_names);
    return inode;
}

static uint8_t type_of(const struct file_node *node)
{
    static const uint8_t types[16] = {
        [DT_REG] = 1, [DT_DIR] = 2, [DT_CHR] = 3, [DT_FIFO] = 5, [DT_LNK] = 7,
    };
    return types[IFTODT(node->attributes.mode)];
}

static bool write_folder(int fd, uint64_t offset, const struct planned *inode, uint64_t *size)
{
    for (size_t first = 0, blocks = 0; first < inode->name_count; blocks++) {
        const struct name *names = inode->names + first;
        size_t count = 0;
        for (size_t used = 0; first + count < inode->name_count; count++) {
            used += sizeof(struct erofs_dirent) + strlen(names[count].text);
            if (used > EROFS_BLOCK)
                break;
        }
        uint8_t block[EROFS_BLOCK];
        size_t at = count * sizeof(struct erofs_dirent);
        for (size_t i = 0; i < count; i++) {
            struct erofs_dirent dirent = {.inode = names[i].inode->offset / EROFS_SLOT,
                                          .name_offset = (uint16_t)at,
                                          .type = type_of(names[i].inode->node)};
            memcpy(block + i * sizeof dirent, &dirent, sizeof dirent);
            memcpy(block + at, names[i].text, strlen(names[i].text));
            at += strlen(names[i].text);
        }
        if (!file_write_at(fd, block, at, offset + blocks * EROFS_BLOCK))
            return false;
        *size = blocks * EROFS_BLOCK + at;
        first += count;
    }
    return true;
}

/* Puts the content in the image, unless it is there already, and says where it is. */
static bool place(struct filetree *tree, const struct planned *inode, struct erofs_inode *out)
{
    const struct file_node *node = inode->node;
    out->size = node->size;
    if (node->fd == tree->fd) {
        out->block = (uint32_t)(node->offset / EROFS_BLOCK);
        return true;
    }
    if (node->size == 0 && !file_is(node, S_IFDIR))
        return true;

    uint64_t offset = roundup(tree->end, EROFS_BLOCK);
    bool written = file_is(node, S_IFDIR) ? write_folder(tree->fd, offset, inode, &out->size)
                   : file_is(node, S_IFLNK)
                       ? file_write_at(tree->fd, node->target, node->size, offset)
                       : file_copy_range(node->fd, node->offset, tree->fd, offset, node->size);
    out->block = (uint32_t)(offset / EROFS_BLOCK);
    tree->end = offset + out->size;
    return written;
}

static bool write_inodes(struct writer *writer, struct erofs_super *super, struct error *err)
{
    struct filetree *tree = writer->tree;
    auto_free uint8_t *area = xcalloc(1, writer->area_size);
    uint32_t number = 0;
    for (const struct planned *inode = writer->first; inode; inode = inode->next) {
        const struct file_attributes *attributes = &inode->node->attributes;
        size_t header = sizeof(struct erofs_xattr_header);
        struct erofs_inode out = {
            .format = EROFS_EXTENDED | EROFS_LAYOUT_PLAIN,
            .xattr_words = inode->xattr_size ? (uint16_t)((inode->xattr_size - header) / 4 + 1) : 0,
            .mode = (uint16_t)attributes->mode,
            .number = ++number,
            .uid = attributes->uid,
            .gid = attributes->gid,
            .modified = (uint64_t)attributes->modified.tv_sec,
            .modified_ns = (uint32_t)attributes->modified.tv_nsec,
            .links = inode->links,
        };
        if (!filetree_check(tree, err))
            return false;
        if (!place(tree, inode, &out))
            return error_from_errno(err, "write a layer");
        memcpy(area + inode->offset, &out, sizeof out);
        if (inode->xattr_size)
            encode_xattrs(area + inode->offset + sizeof out, inode->node);
    }
    uint64_t offset = roundup(tree->end, EROFS_BLOCK);
    super->inode_block = (uint32_t)(offset / EROFS_BLOCK);
    tree->end = offset + writer->area_size;
    return file_write_at(tree->fd, area, writer->area_size, offset) ||
           error_from_errno(err, "write a layer");
}

/* A guest can read the whole device, so what a later layer of an image removed must really go. */
static bool erase_unnamed(const struct filetree *tree)
{
    static const uint8_t zeros[EROFS_BLOCK];
    for (const struct file_node *node = tree->nodes; node; node = node->next) {
        if (node->mark || node->fd != tree->fd ||
            fallocate(tree->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)node->offset,
                      (off_t)roundup(node->size, EROFS_BLOCK)) == 0)
            continue;
        for (uint64_t done = 0; done < node->size; done += EROFS_BLOCK)
            if (!file_write_at(tree->fd, zeros, EROFS_BLOCK, node->offset + done))
                return false;
    }
    return true;
}

static bool write_image(struct writer *writer, struct error *err)
{
    struct filetree *tree = writer->tree;
    uint64_t content = 0;
    for (const struct planned *inode = writer->first; inode; inode = inode->next)
        content += inode->node->size;
    if (content > tree->limits.size)
        return error_set(err, ERROR_TOO_LARGE, "the layer is over the limit of %llu MiB",
                         (unsigned long long)(tree->limits.size / MIB));

    struct erofs_super super = {
        .magic = EROFS_MAGIC,
        .block_bits = EROFS_BLOCK_BITS,
        .root = ROOT_OFFSET / EROFS_SLOT,
        .inode_count = writer->count,
    };
    random_bytes(super.uuid, sizeof super.uuid);
    if (!write_inodes(writer, &super, err))
        return false;
    super.block_count = (uint32_t)howmany(tree->end, EROFS_BLOCK);
    return (erase_unnamed(tree) &&
            file_write_at(tree->fd, &super, sizeof super, EROFS_SUPER_OFFSET) &&
            ftruncate(tree->fd, (off_t)roundup(tree->end, IMAGE_ALIGNMENT)) == 0 &&
            fsync(tree->fd) == 0) ||
           error_from_errno(err, "write a layer");
}

static bool hash_inode(struct digest *digest, const struct planned *inode, struct error *err)
{
    const struct file_node *node = inode->node;
    const struct file_attributes *attributes = &node->attributes;
    uint64_t numbers[] = {attributes->mode, attributes->uid,   attributes->gid,        node->opaque,
                          node->size,       inode->name_count, attributes->xattr_count};
    digest_add(digest, numbers, sizeof numbers);
    for (size_t i = 0; i < attributes->xattr_count; i++) {
        digest_add_text(digest, attributes->xattrs[i].name);
        digest_add(digest, attributes->xattrs[i].value, attributes->xattrs[i].size);
    }
    for (size_t i = 0; i < inode->name_count; i++) {
        digest_add_text(digest, inode->names[i].text);
        digest_add(digest, &inode->names[i].inode->offset, sizeof inode->offset);
    }
    if (file_is(node, S_IFLNK))
        digest_add_text(digest, node->target);
    return !file_is(node, S_IFREG) ||
           digest_add_file(digest, node->fd, node->offset, node->size, err);
}

bool erofs_write(struct filetree *tree, char digest[DIGEST_TEXT_SIZE], struct error *err)
{
    struct writer writer = {.tree = tree, .area_size = ROOT_OFFSET};
    writer.last = &writer.first;
    plan(&writer, tree->root, NULL);
    bool written = write_image(&writer, err);

    if (digest) {
        struct digest *sum = digest_new();
        for (const struct planned *inode = writer.first; inode && written; inode = inode->next)
            written = hash_inode(sum, inode, err);
        digest_finish(sum, digest);
    }
    for (struct planned *inode = writer.first, *next; inode; inode = next) {
        next = inode->next;
        free(inode->names);
        free(inode);
    }
    return written;
}
