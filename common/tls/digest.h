#pragma once

#include <stddef.h>

enum {
    DIGEST_TEXT_SIZE = 65
};

/* SHA-256, in lower-case hexadecimal. */
void digest_text(char out[DIGEST_TEXT_SIZE], const void *data, size_t size);
