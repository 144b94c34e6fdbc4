#include "hypervisor/memory/scatter.h"

#include <errno.h>
#include <string.h>

#include "common/base/macros.h"

/* Consumes up to `size` bytes of the first part, and returns them. */
static struct iovec next_piece(struct scatter *scatter, size_t size)
{
    struct iovec *first = scatter->parts;
    struct iovec piece = {first->iov_base, MIN(size, first->iov_len)};
    first->iov_base = (char *)first->iov_base + piece.iov_len;
    first->iov_len -= piece.iov_len;
    scatter->size -= piece.iov_len;
    if (first->iov_len == 0) {
        scatter->parts++;
        scatter->count--;
    }
    return piece;
}

bool scatter_skip(struct scatter *scatter, size_t size)
{
    if (size > scatter->size)
        return false;
    while (size > 0)
        size -= next_piece(scatter, size).iov_len;
    return true;
}

bool scatter_take(struct scatter *scatter, void *out, size_t size)
{
    if (size > scatter->size)
        return false;
    for (size_t done = 0; done < size;) {
        struct iovec piece = next_piece(scatter, size - done);
        memcpy((char *)out + done, piece.iov_base, piece.iov_len);
        done += piece.iov_len;
    }
    return true;
}

bool scatter_put(struct scatter *scatter, const void *data, size_t size)
{
    if (size > scatter->size)
        return false;
    for (size_t done = 0; done < size;) {
        struct iovec piece = next_piece(scatter, size - done);
        if (data)
            memcpy(piece.iov_base, (const char *)data + done, piece.iov_len);
        else
            memset(piece.iov_base, 0, piece.iov_len);
        done += piece.iov_len;
    }
    return true;
}

/* How many parts the first `size` bytes reach into, and how much of the last they take. */
static size_t parts_for(const struct scatter *scatter, size_t size, size_t *last_length)
{
    size_t index = 0;
    while (size > scatter->parts[index].iov_len)
        size -= scatter->parts[index++].iov_len;
    *last_length = size;
    return index + 1;
}

void scatter_limit(struct scatter *scatter, size_t size)
{
    if (size >= scatter->size)
        return;
    size_t last_length;
    scatter->count = parts_for(scatter, size, &last_length);
    scatter->parts[scatter->count - 1].iov_len = last_length;
    scatter->size = size;
}

static bool transfer(ssize_t (*call)(int, const struct iovec *, int, off_t),
                     struct scatter *scatter, int fd, size_t size, uint64_t offset)
{
    if (size > scatter->size) {
        errno = EINVAL;
        return false;
    }
    while (size > 0) {
        size_t last_length;
        size_t count = parts_for(scatter, size, &last_length);
        struct iovec *last = &scatter->parts[count - 1];
        size_t whole_length = last->iov_len;
        last->iov_len = last_length;
        ssize_t moved = call(fd, scatter->parts, (int)count, (off_t)offset);
        last->iov_len = whole_length;
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved == 0)
            errno = ENODATA;
        if (moved <= 0)
            return false;
        scatter_skip(scatter, (size_t)moved);
        size -= (size_t)moved;
        offset += (size_t)moved;
    }
    return true;
}

bool scatter_read_at(struct scatter *scatter, int fd, size_t size, uint64_t offset)
{
    return transfer(preadv, scatter, fd, size, offset);
}

bool scatter_write_at(struct scatter *scatter, int fd, size_t size, uint64_t offset)
{
    return transfer(pwritev, scatter, fd, size, offset);
}
