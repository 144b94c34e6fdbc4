#include "common/base/random.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

void random_bytes(void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((char *)out + done, size - done, 0);
        if (count < 0 && errno != EINTR)
            abort();
        done += count < 0 ? 0 : (size_t)count;
    }
}

/* The first character is one of the alphabet's `first_choices`, the others of its `choices`. */
static void random_text(char *out, size_t size, const char *alphabet, unsigned first_choices,
                        unsigned choices)
{
    uint8_t pool[64];
    size_t left = 0, length = 0;
    while (length + 1 < size) {
        if (left == 0)
            random_bytes(pool, left = sizeof(pool));
        unsigned byte = pool[--left], range = length ? choices : first_choices;
        /* The remainder of a byte past the last whole multiple would favour some characters. */
        if (byte < 256 - 256 % range)
            out[length++] = alphabet[byte % range];
    }
    out[length] = '\0';
}

void random_hex(char *out, size_t size)
{
    random_text(out, size, "0123456789abcdef", 16, 16);
}

void random_id(char *out, size_t size)
{
    random_text(out, size, "abcdefghijklmnopqrstuvwxyz0123456789", 26, 36);
}
