#include "common/cluster/identity.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define HEADING "Cubicle identity, version 1\n"

enum {
    FILE_MAX = 64 << 10,
    DAY_SECONDS = 86400
};

void identity_clear(struct identity *identity)
{
    certificate_clear(&identity->own);
    X509_free(take_pointer(&identity->authority));
}

void identity_der_clear(ProtobufCBinaryData *der)
{
    free(der->data);
    *der = (ProtobufCBinaryData){0};
}

static ProtobufCBinaryData take_der(unsigned char *data, int size)
{
    if (size <= 0)
        abort();
    ProtobufCBinaryData der = {(size_t)size, xmemdup(data, (size_t)size)};
    OPENSSL_free(data);
    return der;
}

ProtobufCBinaryData identity_der(const X509 *x509)
{
    unsigned char *data = NULL;
    int size = i2d_X509(x509, &data);
    return take_der(data, size);
}

ProtobufCBinaryData identity_begin(struct identity *identity)
{
    identity->own.key = EVP_EC_gen("P-256");
    unsigned char *data = NULL;
    int size = i2d_PUBKEY(identity->own.key, &data);
    return take_der(data, size);
}

bool identity_certify(const struct certificate *authority, const struct peer *peer,
                      ProtobufCBinaryData public_key, int64_t seconds,
                      ProtobufCBinaryData *certificate, struct error *err)
{
    const unsigned char *at = public_key.data;
    auto_cleanup(certificate_clear) struct certificate issued = {
        .key = at ? d2i_PUBKEY(NULL, &at, (long)public_key.len) : NULL};
    char curve[32] = "";
    if (issued.key)
        EVP_PKEY_get_group_name(issued.key, curve, sizeof(curve), NULL);
    ERR_clear_error();
    if (!text_equal(curve, SN_X9_62_prime256v1))
        return error_set(err, ERROR_INVALID, "the public key is not one on the curve P-256");
    struct certificate_subject subject = {peer->name, peer_role_name(peer->role), peer->enrolment};
    if (!certificate_issue_mutual(authority, &subject, seconds, &issued, err))
        return false;
    *certificate = identity_der(issued.x509);
    return true;
}

static X509 *parse(ProtobufCBinaryData der)
{
    const unsigned char *at = der.data;
    return at ? d2i_X509(NULL, &at, (long)der.len) : NULL;
}

static bool check_whole(const struct identity *identity, struct error *err)
{
    bool whole = identity->own.key && identity->own.x509 && identity->authority &&
                 X509_check_private_key(identity->own.x509, identity->own.key) == 1 &&
                 X509_verify(identity->own.x509, X509_get0_pubkey(identity->authority)) == 1;
    ERR_clear_error();
    return whole || error_set(err, ERROR_CORRUPT,
                              "the key, certificate and authority are damaged or do not match");
}

bool identity_finish(struct identity *identity, ProtobufCBinaryData certificate,
                     ProtobufCBinaryData authority, struct error *err)
{
    identity->own.x509 = parse(certificate);
    identity->authority = parse(authority);
    return check_whole(identity, err);
}

static bool read_attribute(const X509_NAME *subject, int type, char *out, int size)
{
    int length = X509_NAME_get_text_by_NID(subject, type, NULL, 0);
    return length > 0 && length < size && X509_NAME_get_text_by_NID(subject, type, out, size) > 0;
}

bool identity_subject(const X509 *x509, struct peer *peer)
{
    const X509_NAME *subject = X509_get_subject_name(x509);
    char role[16];
    *peer = (struct peer){0};
    if (read_attribute(subject, NID_organizationalUnitName, role, sizeof(role)) &&
        read_attribute(subject, NID_commonName, peer->name, sizeof(peer->name)) &&
        read_attribute(subject, NID_serialNumber, peer->enrolment, sizeof(peer->enrolment)))
        peer->role = peer_role_parse(role);
    return peer->role != 0;
}

void identity_fingerprint(const X509 *x509, char text[DIGEST_TEXT_SIZE])
{
    auto_der ProtobufCBinaryData der = identity_der(x509);
    digest_text(text, der.data, der.len);
}

static int64_t seconds_until(const ASN1_TIME *time)
{
    int days = 0, seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, time);
    return (int64_t)days * DAY_SECONDS + seconds;
}

bool identity_is_due(const struct identity *identity)
{
    const X509 *x509 = identity->own.x509;
    return !x509 || seconds_until(X509_get0_notAfter(x509)) <=
                        -seconds_until(X509_get0_notBefore(x509)) - CERTIFICATE_BACKDATE_SECONDS;
}

char *identity_encode(const struct identity *identity)
{
    BIO *pem = BIO_new(BIO_s_secmem());
    if (!pem || !PEM_write_bio_PrivateKey(pem, identity->own.key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(pem, identity->own.x509) ||
        !PEM_write_bio_X509(pem, identity->authority))
        abort();
    char *data;
    int size = (int)BIO_get_mem_data(pem, &data);
    char *text = xasprintf(HEADING "%.*s", size, data);
    BIO_free(pem);
    return text;
}

bool identity_decode(struct identity *identity, const char *text, struct error *err)
{
    if (!text_after(text, HEADING))
        return error_set(err, ERROR_CORRUPT, "it is not an identity that this program can read");
    BIO *pem = BIO_new_mem_buf(text, -1);
    identity->own.key = PEM_read_bio_PrivateKey(pem, NULL, NULL, "");
    identity->own.x509 = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    identity->authority = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    BIO_free(pem);
    return check_whole(identity, err);
}

bool identity_save(const struct identity *identity, const char *path, struct error *err)
{
    auto_free char *text = identity_encode(identity);
    return file_replace(path, text, strlen(text), 0600, err);
}

bool identity_load(struct identity *identity, const char *path, struct error *err)
{
    auto_free char *text = file_read(path, FILE_MAX, NULL, err);
    return text && (identity_decode(identity, text, err) || error_prefix(err, "read %s", path));
}
