#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/layer/erofs_format.h"
#include "nodelet/layer/unpack.h"

struct reader {
    struct filetree *tree;
    int fd;
    const uint8_t *image;
    uint64_t size;
    struct erofs_super super;
    /* Files with several names, by inode number. */
    struct table linked;
    struct error *err;
};

struct inode {
    struct erofs_inode disk;
    uint64_t xattrs, tail; /* where they are in the image */
};

static bool damaged(const struct reader *reader)
{
    return error_set(reader->err, ERROR_CORRUPT, "it is damaged");
}

/* The one door to the image. */
static const void *bytes_at(const struct reader *reader, uint64_t offset, uint64_t size)
{
    if (offset <= reader->size && size <= reader->size - offset)
        return reader->image + offset;
    damaged(reader);
    return NULL;
}

static bool read_at(const struct reader *reader, void *out, size_t size, uint64_t offset)
{
    const void *bytes = bytes_at(reader, offset, size);
    if (bytes)
        memcpy(out, bytes, size);
    return bytes;
}

static bool read_inode(const struct reader *reader, uint64_t number, struct inode *inode)
{
    uint64_t offset = (uint64_t)reader->super.inode_block * EROFS_BLOCK + number * EROFS_SLOT;
    struct erofs_compact_inode compact;
    if (!read_at(reader, &compact, sizeof compact, offset))
        return false;
    inode->disk = (struct erofs_inode){
        .format = compact.format,
        .xattr_words = compact.xattr_words,
        .mode = compact.mode,
        .size = compact.size,
        .block = compact.block,
        .uid = compact.uid,
        .gid = compact.gid,
        .modified = reader->super.build_time,
        .modified_ns = reader->super.build_time_ns,
        .links = compact.links,
    };
    bool extended = compact.format & EROFS_EXTENDED;
    if (extended && !read_at(reader, &inode->disk, sizeof inode->disk, offset))
        return false;
    inode->xattrs = inode->tail = offset + (extended ? sizeof inode->disk : sizeof compact);
    if (compact.xattr_words)
        inode->tail += sizeof(struct erofs_xattr_header) + (compact.xattr_words - 1) * 4;
    unsigned layout = compact.format & EROFS_LAYOUT_MASK;
    return layout == EROFS_LAYOUT_PLAIN || layout == EROFS_LAYOUT_INLINE || damaged(reader);
}

/* Where the block of the content that starts at `position` is. */
static uint64_t block_of(const struct inode *inode, uint64_t position)
{
    bool is_tail = (inode->disk.format & EROFS_LAYOUT_MASK) == EROFS_LAYOUT_INLINE &&
                   position + EROFS_BLOCK >= inode->disk.size;
    return is_tail ? inode->tail : (uint64_t)inode->disk.block * EROFS_BLOCK + position;
}

/* Moves *offset past the attribute. */
static bool read_xattr(struct reader *reader, uint64_t *offset, struct file_attributes *attributes,
                       bool *opaque)
{
    struct erofs_xattr head;
    if (!read_at(reader, &head, sizeof head, *offset))
        return false;
    const char *text = bytes_at(reader, *offset + sizeof head, head.name_size + head.value_size);
    if (!text || head.prefix >= ARRAY_SIZE(erofs_prefixes) || !erofs_prefixes[head.prefix])
        return damaged(reader);
    *offset += roundup(sizeof head + head.name_size + head.value_size, 4);
    auto_free char *name = xasprintf("%s%.*s", erofs_prefixes[head.prefix], head.name_size, text);
    *opaque |= text_equal(name, EROFS_OPAQUE_XATTR);
    return filetree_add_xattr(reader->tree, attributes, name, text + head.name_size,
                              head.value_size, reader->err);
}

static bool read_xattrs(struct reader *reader, const struct inode *inode,
                        struct file_attributes *attributes, bool *opaque)
{
    struct erofs_xattr_header header;
    if (inode->disk.xattr_words == 0)
        return true;
    if (!read_at(reader, &header, sizeof header, inode->xattrs))
        return false;
    uint64_t offset = inode->xattrs + sizeof header;
    for (unsigned i = 0; i < header.shared_count; i++, offset += 4) {
        uint32_t word;
        if (!read_at(reader, &word, sizeof word, offset))
            return false;
        uint64_t shared = (uint64_t)reader->super.xattr_block * EROFS_BLOCK + (uint64_t)word * 4;
        if (!read_xattr(reader, &shared, attributes, opaque))
            return false;
    }
    while (offset < inode->tail)
        if (!read_xattr(reader, &offset, attributes, opaque))
            return false;
    return true;
}

static struct file_node *node_of(struct reader *reader, const struct inode *inode, bool *opaque)
{
    const struct erofs_inode *disk = &inode->disk;
    struct file_attributes attributes = {
        .mode = disk->mode,
        .uid = disk->uid,
        .gid = disk->gid,
        .modified = {(time_t)disk->modified, disk->modified_ns},
    };
    bool valid = read_xattrs(reader, inode, &attributes, opaque);
    struct file_node *node = filetree_node(reader->tree, &attributes);
    free(attributes.xattrs);
    if (!valid || !(S_ISREG(disk->mode) || S_ISLNK(disk->mode)) || disk->size == 0)
        return valid && (!S_ISLNK(disk->mode) || damaged(reader)) ? node : NULL;

    bool in_one_piece =
        disk->size <= EROFS_BLOCK || (disk->format & EROFS_LAYOUT_MASK) == EROFS_LAYOUT_PLAIN;
    const void *content = bytes_at(reader, block_of(inode, 0), disk->size);
    if (!content || !in_one_piece) {
        damaged(reader);
        return NULL;
    }
    node->size = disk->size;
    if (S_ISLNK(disk->mode)) {
        node->target = filetree_keep(reader->tree, content, node->size);
    } else {
        node->fd = reader->fd;
        node->offset = block_of(inode, 0);
    }
    return node;
}

static bool apply_folder(struct reader *reader, const struct inode *inode,
                         struct file_node *folder);

static bool apply_entry(struct reader *reader, struct file_node *folder, const char *name,
                        uint64_t number)
{
    struct inode inode;
    if (!read_inode(reader, number, &inode))
        return false;
    uint16_t mode = inode.disk.mode;
    if (S_ISCHR(mode) || S_ISBLK(mode) || S_ISSOCK(mode)) {
        filetree_unlink(reader->tree, folder, name);
        return true;
    }

    char key[24] = "";
    if (!S_ISDIR(mode) && inode.disk.links > 1)
        text_format(key, sizeof key, "%llx", (unsigned long long)number);
    bool opaque = false;
    struct file_node *node = *key ? table_get(&reader->linked, key) : NULL;
    if (!node && !(node = node_of(reader, &inode, &opaque)))
        return false;
    if (*key)
        table_put(&reader->linked, key, node);
    if (opaque)
        filetree_unlink(reader->tree, folder, name);
    node = filetree_put(reader->tree, folder, name, node, reader->err);
    return node && (!S_ISDIR(mode) || apply_folder(reader, &inode, node));
}

static bool apply_block(struct reader *reader, const char *block, size_t size,
                        struct file_node *folder)
{
    const struct erofs_dirent *dirents = (const void *)block;
    if (size < sizeof *dirents || dirents[0].name_offset > size)
        return damaged(reader);
    size_t count = dirents[0].name_offset / sizeof *dirents;
    for (size_t i = 0; i < count; i++) {
        size_t start = dirents[i].name_offset;
        size_t end = i + 1 < count ? dirents[i + 1].name_offset : size;
        if (start >= end || end > size)
            return damaged(reader);
        auto_free char *name = xstrndup(block + start, end - start);
        if (!text_equal(name, ".") && !text_equal(name, "..") &&
            !apply_entry(reader, folder, name, dirents[i].inode))
            return false;
    }
    return true;
}

static bool apply_folder(struct reader *reader, const struct inode *inode, struct file_node *folder)
{
    for (uint64_t position = 0; position < inode->disk.size; position += EROFS_BLOCK) {
        size_t size = MIN(inode->disk.size - position, EROFS_BLOCK);
        const char *block = bytes_at(reader, block_of(inode, position), size);
        if (!block || !apply_block(reader, block, size, folder))
            return false;
    }
    return true;
}

static bool apply_image(struct reader *reader)
{
    struct erofs_super *super = &reader->super;
    struct inode root;
    if (!read_at(reader, super, sizeof *super, EROFS_SUPER_OFFSET))
        return false;
    if (super->magic != EROFS_MAGIC || super->block_bits != EROFS_BLOCK_BITS ||
        (super->required_features & ~EROFS_FEATURE_ZERO_PADDING))
        return damaged(reader);
    return read_inode(reader, super->root, &root) &&
           apply_folder(reader, &root, reader->tree->root);
}

bool erofs_apply(struct filetree *tree, const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", path);
    array_append(tree->fds, tree->fd_count, fd);
    uint64_t size = extent_of_file(fd).size;
    void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (image == MAP_FAILED)
        return error_from_errno(err, "map %s", path);
    /* Only the inodes and folders are read, and they lie scattered among the content. */
    madvise(image, size, MADV_RANDOM);

    struct reader reader = {.tree = tree, .fd = fd, .image = image, .size = size, .err = err};
    filetree_next_layer(tree);
    bool applied = apply_image(&reader);
    table_clear(&reader.linked, NULL);
    munmap(image, size);
    return applied || error_prefix(err, "read the layer %s", path);
}
