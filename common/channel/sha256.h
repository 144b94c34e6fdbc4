/* SHA-256 (FIPS 180-4) of short texts, which spares the agent a cryptography library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    SHA256_SIZE = 32
};

void sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE]);
