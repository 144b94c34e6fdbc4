/* The ustar header, as POSIX defines it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TAR_XATTR_PREFIX "SCHILY.xattr."

enum {
    TAR_BLOCK = 512
};

enum tar_type {
    TAR_FILE = '0',
    TAR_HARD_LINK = '1',
    TAR_SYMLINK = '2',
    TAR_FOLDER = '5',
    TAR_FIFO = '6',
    TAR_PAX = 'x',
    TAR_PAX_GLOBAL = 'g',
    TAR_GNU_PATH = 'L',
    TAR_GNU_TARGET = 'K',
};

struct tar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
    char type, target[100], magic[6], version[2];
    char user[32], group[32], major[8], minor[8], prefix[155], padding[12];
};

_Static_assert(sizeof(struct tar_header) == TAR_BLOCK, "a header is one block");

static inline size_t tar_padding(uint64_t size)
{
    return (size_t)(-size % TAR_BLOCK);
}

/* The sum of its bytes, with the checksum field counted as spaces. */
static inline unsigned tar_checksum(const struct tar_header *header)
{
    const uint8_t *bytes = (const uint8_t *)header;
    size_t field = offsetof(struct tar_header, checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += i >= field && i < field + sizeof(header->checksum) ? ' ' : bytes[i];
    return sum;
}
