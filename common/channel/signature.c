#include "common/channel/signature.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/channel/sha256.h"

bool signature_made_by(const Cube__FileSignature *url, const char *token)
{
    const char *given = text_after(url->signature, "v1_");
    if (!given || text_empty(token))
        return false;
    auto_free char *text = xasprintf("%s:%s:%s:%s%s%s", url->path, url->operation, url->user, token,
                                     *url->expiration ? ":" : "", url->expiration);
    unsigned char digest[SHA256_SIZE];
    char expected[BASE64_SIZE(SHA256_SIZE)];
    sha256(text, strlen(text), digest);
    base64_encode(expected, digest, sizeof(digest));
    expected[strcspn(expected, "=")] = '\0';
    return text_equal_secret(given, expected);
}
