#include "common/channel/ssh_key.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"

enum {
    PEM_LINE = 64
};

struct ssh_key ssh_key_derive(const char *secret)
{
    struct ssh_key key;
    auto_free char *text = xasprintf("the SSH key of %s", secret);
    sha256(text, strlen(text), key.scalar);
    key.scalar[0] &= 0x7f; /* below the order of the curve */
    return key;
}

char *ssh_key_file(const struct ssh_key *key)
{
    /* RFC 5915's ECPrivateKey: version 1, the scalar, and the name of the curve. */
    static const uint8_t before[] = {0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20};
    static const uint8_t after[] = {0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86,
                                    0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
    uint8_t der[sizeof(before) + sizeof(key->scalar) + sizeof(after)];
    memcpy(mempcpy(mempcpy(der, before, sizeof(before)), key->scalar, sizeof(key->scalar)), after,
           sizeof(after));
    char text[BASE64_SIZE(sizeof(der))];
    base64_encode(text, der, sizeof(der));
    return xasprintf("-----BEGIN EC PRIVATE KEY-----\n%.*s\n%s\n-----END EC PRIVATE KEY-----\n",
                     PEM_LINE, text, text + PEM_LINE);
}
