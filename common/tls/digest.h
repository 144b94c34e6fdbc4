#pragma once

#include "common/base/error.h"

enum {
    DIGEST_TEXT_SIZE = 65
};

/* SHA-256, in lower-case hexadecimal. */
void digest_text(char out[DIGEST_TEXT_SIZE], const void *data, size_t size);

/* The same, piece by piece. */
struct digest;

struct digest *digest_new(void);
/* These two add the length as well, so that no two lists of values hash alike. */
void digest_add(struct digest *digest, const void *data, size_t size);
void digest_add_text(struct digest *digest, const char *text);
/* Adds bytes of a file, as they are. Blocks. */
bool digest_add_file(struct digest *digest, int fd, uint64_t offset, uint64_t size,
                     struct error *err);
/* Frees the digest. */
void digest_finish(struct digest *digest, char text[DIGEST_TEXT_SIZE]);
