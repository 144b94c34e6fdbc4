#include "scheduler/secret/vault.h"

#include <openssl/evp.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/random.h"

enum {
    VERSION = 1,
    KEY_SIZE = 32,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
    HEADER_SIZE = 1 + NONCE_SIZE,
};

/* As in the file. */
static struct {
    uint8_t version, bytes[KEY_SIZE];
} key;

bool vault_open(const char *path, bool in_use, struct error *err)
{
    if (!file_exists(path)) {
        if (in_use)
            return error_set(err, ERROR_CORRUPT,
                             "%s is missing, and the stored secrets need it: restore it with the "
                             "database",
                             path);
        key.version = VERSION;
        random_bytes(key.bytes, KEY_SIZE);
        return file_replace(path, &key, sizeof(key), 0600, err);
    }
    size_t size;
    auto_free char *stored = file_read(path, KIB, &size, err);
    if (!stored)
        return false;
    if (size != sizeof(key) || stored[0] != VERSION)
        return error_set(err, ERROR_CORRUPT, "%s is damaged or of an unknown version", path);
    memcpy(&key, stored, sizeof(key));
    return true;
}

/* Either way: `tag` is written when encrypting, and checked when decrypting. */
static bool transform(bool encrypt, const char *team, const uint8_t *nonce, const uint8_t *in,
                      uint8_t *out, size_t size, uint8_t tag[TAG_SIZE])
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int length;
    bool ok = cipher &&
              EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key.bytes, nonce, encrypt) &&
              EVP_CipherUpdate(cipher, NULL, &length, (const uint8_t *)team, (int)strlen(team)) &&
              EVP_CipherUpdate(cipher, out, &length, in, (int)size) &&
              (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag)) &&
              EVP_CipherFinal_ex(cipher, out + size, &length) &&
              (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag));
    EVP_CIPHER_CTX_free(cipher);
    return ok;
}

ProtobufCBinaryData vault_seal(const char *team, const char *value)
{
    size_t size = strlen(value);
    uint8_t *sealed = xmalloc(HEADER_SIZE + size + TAG_SIZE), *text = sealed + HEADER_SIZE;
    sealed[0] = VERSION;
    random_bytes(sealed + 1, NONCE_SIZE);
    /* Only a lack of memory can fail this. */
    if (!transform(true, team, sealed + 1, (const uint8_t *)value, text, size, text + size))
        abort();
    return (ProtobufCBinaryData){HEADER_SIZE + size + TAG_SIZE, sealed};
}

char *vault_unseal(const char *team, const void *sealed, size_t size, struct error *err)
{
    const uint8_t *bytes = sealed;
    if (size >= HEADER_SIZE + TAG_SIZE && bytes[0] == VERSION) {
        size_t length = size - HEADER_SIZE - TAG_SIZE;
        uint8_t tag[TAG_SIZE];
        memcpy(tag, bytes + size - TAG_SIZE, TAG_SIZE);
        auto_free char *value = xcalloc(length + 1, 1);
        if (transform(false, team, bytes + 1, bytes + HEADER_SIZE, (uint8_t *)value, length, tag))
            return take_pointer(&value);
    }
    error_format(err, ERROR_CORRUPT, "a stored secret is damaged, or was sealed with another key");
    return NULL;
}
