#include "common/channel/signature.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/channel/sha256.h"

char *signature_make(const Cube__FileSignature *url, const char *token)
{
    auto_free char *text = xasprintf("%s:%s:%s:%s%s%s", url->path, url->operation, url->user, token,
                                     *url->expiration ? ":" : "", url->expiration);
    unsigned char digest[SHA256_SIZE];
    char encoded[BASE64_SIZE(SHA256_SIZE)];
    sha256(text, strlen(text), digest);
    base64_encode(encoded, digest, sizeof(digest));
    return xasprintf("v1_%.*s", (int)strcspn(encoded, "="), encoded);
}

bool signature_made_by(const Cube__FileSignature *url, const char *token)
{
    if (text_empty(token) || text_empty(url->signature))
        return false;
    auto_free char *expected = signature_make(url, token);
    return text_equal_secret(url->signature, expected);
}
