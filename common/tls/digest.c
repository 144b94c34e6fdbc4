#include "common/tls/digest.h"

#include <openssl/sha.h>

#include "common/base/encoding.h"

void digest_text(char out[DIGEST_TEXT_SIZE], const void *data, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256(data, size, digest);
    hex_encode(out, digest, sizeof digest);
}
