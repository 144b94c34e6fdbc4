#include "common/tls/digest.h"

#include <openssl/evp.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"
#include "common/base/file.h"

enum {
    READ_SIZE = 256 << 10
};

struct digest {
    EVP_MD_CTX *context;
};

struct digest *digest_new(void)
{
    struct digest *digest = xnew(struct digest);
    digest->context = EVP_MD_CTX_new();
    if (!digest->context || !EVP_DigestInit(digest->context, EVP_sha256()))
        abort();
    return digest;
}

void digest_add(struct digest *digest, const void *data, size_t size)
{
    uint64_t length = size;
    EVP_DigestUpdate(digest->context, &length, sizeof length);
    EVP_DigestUpdate(digest->context, data, size);
}

void digest_add_text(struct digest *digest, const char *text)
{
    digest_add(digest, text, strlen(text));
}

bool digest_add_file(struct digest *digest, int fd, uint64_t offset, uint64_t size,
                     struct error *err)
{
    auto_free char *buffer = xmalloc(MIN(size, READ_SIZE) + 1);
    for (uint64_t done = 0; done < size; done += READ_SIZE) {
        size_t part = MIN(size - done, READ_SIZE);
        if (!file_read_at(fd, buffer, part, offset + done))
            return error_from_errno(err, "read a file");
        EVP_DigestUpdate(digest->context, buffer, part);
    }
    return true;
}

void digest_finish(struct digest *digest, char text[DIGEST_TEXT_SIZE])
{
    uint8_t sum[DIGEST_TEXT_SIZE / 2];
    EVP_DigestFinal(digest->context, sum, NULL);
    hex_encode(text, sum, sizeof sum);
    EVP_MD_CTX_free(digest->context);
    free(digest);
}

void digest_text(char out[DIGEST_TEXT_SIZE], const void *data, size_t size)
{
    struct digest *digest = digest_new();
    EVP_DigestUpdate(digest->context, data, size);
    digest_finish(digest, out);
}
