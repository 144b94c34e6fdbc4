/* The part of the erofs format that layers use, as fs/erofs/erofs_fs.h in Linux defines it. Numbers
 * are little-endian, like every host that we run on. */
#pragma once

#include <stdint.h>

#define EROFS_MAGIC 0xE0F5E1E2u
#define EROFS_OPAQUE_XATTR "user.overlay.opaque"

enum {
    EROFS_SUPER_OFFSET = 1024,
    EROFS_BLOCK_BITS = 12,
    EROFS_BLOCK = 1 << EROFS_BLOCK_BITS,
    EROFS_SLOT = 32, /* an inode's number counts these from the start of the inode area */
    EROFS_FEATURE_ZERO_PADDING = 1,

    /* In an inode's `format`. */
    EROFS_EXTENDED = 1,
    EROFS_LAYOUT_MASK = 7 << 1,
    EROFS_LAYOUT_PLAIN = 0 << 1,
    EROFS_LAYOUT_INLINE = 2 << 1, /* the last block follows the inode and its attributes */
};

struct erofs_super {
    uint32_t magic, checksum, compatible_features;
    uint8_t block_bits, extra_slots;
    uint16_t root;
    uint64_t inode_count, build_time;
    uint32_t build_time_ns, block_count, inode_block, xattr_block;
    uint8_t uuid[16], name[16];
    uint32_t required_features;
    uint8_t unused[44];
};

struct erofs_compact_inode {
    uint16_t format, xattr_words, mode, links;
    uint32_t size, unused, block, number;
    uint16_t uid, gid;
    uint32_t unused_too;
};

struct erofs_inode {
    uint16_t format, xattr_words, mode, unused;
    uint64_t size;
    uint32_t block, number, uid, gid;
    uint64_t modified;
    uint32_t modified_ns, links;
    uint8_t unused_too[16];
};

/* Follows an inode whose xattr_words is not 0, and counts as one word. Then come the places of
 * shared attributes, a word each, and the inode's own. */
struct erofs_xattr_header {
    uint32_t filter;
    uint8_t shared_count, unused[7];
};

/* The name without its prefix follows, then the value, then padding to a word. */
struct erofs_xattr {
    uint8_t name_size, prefix;
    uint16_t value_size;
};

/* Each block of a folder holds these, in order of name, and then their names. */
struct __attribute__((packed)) erofs_dirent {
    uint64_t inode;
    uint16_t name_offset;
    uint8_t type, unused;
};

_Static_assert(sizeof(struct erofs_super) == 128, "");
_Static_assert(sizeof(struct erofs_compact_inode) == 32, "");
_Static_assert(sizeof(struct erofs_inode) == 64, "");

/* By erofs_xattr's `prefix`. */
static const char *const erofs_prefixes[] = {
    [1] = "user.",
    [2] = "system.posix_acl_access",
    [3] = "system.posix_acl_default",
    [4] = "trusted.",
    [6] = "security.",
};
