#include "common/http/wire/chunked.h"

#include <string.h>

#include "common/base/encoding.h"

static bool end_line(struct chunked *chunked, enum chunked_state next)
{
    chunked->state = next;
    chunked->line_ending = true;
    return true;
}

static bool end_size_line(struct chunked *chunked)
{
    return end_line(chunked, chunked->left ? CHUNKED_DATA : CHUNKED_TRAILER_START);
}

static bool add_digit(struct chunked *chunked, char byte)
{
    if (hex_digit(byte) < 0 || chunked->left >> 59)
        return false;
    chunked->left = chunked->left * 16 + (uint64_t)hex_digit(byte);
    chunked->state = CHUNKED_SIZE;
    return true;
}

/* Takes one byte that is not data. */
static bool step(struct chunked *chunked, char byte)
{
    if (++chunked->framing > CHUNKED_FRAMING_MAX || chunked->line_ending != (byte == '\n'))
        return false;
    if (chunked->line_ending) {
        chunked->line_ending = false;
        return true;
    }
    switch (chunked->state) {
    case CHUNKED_SIZE_START:
        return add_digit(chunked, byte);
    case CHUNKED_SIZE:
        if (byte != ';')
            return byte == '\r' ? end_size_line(chunked) : add_digit(chunked, byte);
        chunked->state = CHUNKED_EXTENSION;
        return true;
    case CHUNKED_EXTENSION:
        return byte != '\r' || end_size_line(chunked);
    case CHUNKED_DATA_END:
        return byte == '\r' && end_line(chunked, CHUNKED_SIZE_START);
    case CHUNKED_TRAILER_START:
        chunked->state = CHUNKED_TRAILER;
        return byte != '\r' || end_line(chunked, CHUNKED_DONE);
    case CHUNKED_TRAILER:
        return byte != '\r' || end_line(chunked, CHUNKED_TRAILER_START);
    default:
        return false;
    }
}

ssize_t chunked_decode(struct chunked *chunked, char *bytes, size_t size, size_t *used,
                       struct error *err)
{
    size_t in = 0, out = 0;
    while (in < size && !chunked_done(chunked)) {
        if (chunked->state != CHUNKED_DATA || chunked->line_ending) {
            if (step(chunked, bytes[in++]))
                continue;
            error_format(err, ERROR_INVALID, "the body's chunked coding is malformed");
            return -1;
        }
        size_t run = MIN(size - in, chunked->left);
        if (out != in)
            memmove(bytes + out, bytes + in, run);
        in += run;
        out += run;
        chunked->left -= run;
        chunked->framing = 0;
        if (chunked->left == 0)
            chunked->state = CHUNKED_DATA_END;
    }
    *used = in;
    return (ssize_t)out;
}
