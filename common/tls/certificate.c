#include "common/tls/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum {
    DAY_SECONDS = 86400,
    COMMON_NAME_MAX = 64
};

static bool openssl_failed(struct error *err, const char *action, const char *object)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return error_set(err, ERROR_INTERNAL, "%s %s: %s", action, object, reason ? reason : "failed");
}

void certificate_clear(struct certificate *certificate)
{
    X509_free(certificate->x509);
    EVP_PKEY_free(certificate->key);
    *certificate = (struct certificate){0};
}

static bool extend(X509 *x509, X509 *issuer, int type, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, x509, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, type, value);
    bool added = extension && X509_add_ext(x509, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool describe(X509 *x509, int type, const char *value)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(x509), type, MBSTRING_UTF8,
                                      (const unsigned char *)value,
                                      (int)strnlen(value, COMMON_NAME_MAX), -1, 0);
}

/* All but the purpose and the signature, for the key that `made` has. `issuer` may be `made`. */
static bool begin_for_key(struct certificate *made, const struct certificate *issuer,
                          const char *name, int64_t seconds)
{
    uint64_t serial;
    random_bytes(&serial, sizeof(serial));
    X509 *x509 = made->x509 = X509_new();
    return x509 && made->key && X509_set_version(x509, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(x509), serial | 1) &&
           X509_gmtime_adj(X509_getm_notBefore(x509), -CERTIFICATE_BACKDATE_SECONDS) &&
           X509_gmtime_adj(X509_getm_notAfter(x509), seconds) &&
           describe(x509, NID_commonName, name) &&
           X509_set_issuer_name(x509, X509_get_subject_name(issuer->x509)) &&
           X509_set_pubkey(x509, made->key) &&
           extend(x509, issuer->x509, NID_subject_key_identifier, "hash") &&
           extend(x509, issuer->x509, NID_authority_key_identifier, "keyid:always");
}

static bool begin(struct certificate *made, const struct certificate *issuer, const char *name,
                  int days)
{
    made->key = EVP_EC_gen("P-256");
    return begin_for_key(made, issuer, name, (int64_t)days * DAY_SECONDS);
}

bool certificate_make_authority(struct certificate *authority, const char *name, int days,
                                struct error *err)
{
    if (begin(authority, authority, name, days) &&
        extend(authority->x509, NULL, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        extend(authority->x509, NULL, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        X509_sign(authority->x509, authority->key, EVP_sha256()))
        return true;
    certificate_clear(authority);
    return openssl_failed(err, "make the authority", name);
}

static bool is_address(const char *name)
{
    ASN1_OCTET_STRING *address = a2i_IPADDRESS(name);
    bool parsed = address != NULL;
    ASN1_OCTET_STRING_free(address);
    return parsed;
}

/* One by one, since in OpenSSL's text form a comma in a name would add another. */
static bool add_names(X509 *x509, const char *const *names, size_t count)
{
    GENERAL_NAMES *all = GENERAL_NAMES_new();
    bool added = all != NULL;
    for (size_t i = 0; added && i < count; i++) {
        int type = is_address(names[i]) ? GEN_IPADD : GEN_DNS;
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, names[i], 0);
        added = name && sk_GENERAL_NAME_push(all, name);
    }
    added = added && X509_add1_ext_i2d(x509, NID_subject_alt_name, all, 0, 0) == 1;
    GENERAL_NAMES_free(all);
    return added;
}

static bool sign(X509 *x509, const struct certificate *authority, const char *purposes)
{
    return extend(x509, NULL, NID_basic_constraints, "critical,CA:FALSE") &&
           extend(x509, NULL, NID_key_usage, "critical,digitalSignature") &&
           extend(x509, NULL, NID_ext_key_usage, purposes) &&
           X509_sign(x509, authority->key, EVP_sha256());
}

bool certificate_issue_mutual(const struct certificate *authority,
                              const struct certificate_subject *subject, int64_t seconds,
                              struct certificate *issued, struct error *err)
{
    return (begin_for_key(issued, authority, subject->name, seconds) &&
            describe(issued->x509, NID_organizationalUnitName, subject->unit) &&
            describe(issued->x509, NID_serialNumber, subject->serial) &&
            sign(issued->x509, authority, "serverAuth,clientAuth")) ||
           openssl_failed(err, "issue a certificate for", subject->name);
}

bool certificate_issue(const struct certificate *authority, const char *const *names,
                       size_t name_count, int days, struct certificate *issued, struct error *err)
{
    if (begin(issued, authority, names[0], days) && add_names(issued->x509, names, name_count) &&
        sign(issued->x509, authority, "serverAuth"))
        return true;
    certificate_clear(issued);
    return openssl_failed(err, "issue a certificate for", names[0]);
}

bool certificate_covers(const struct certificate *certificate, const char *const *names,
                        size_t name_count, int days)
{
    for (size_t i = 0; i < name_count; i++) {
        int match = is_address(names[i]) ? X509_check_ip_asc(certificate->x509, names[i], 0)
                                         : X509_check_host(certificate->x509, names[i], 0, 0, NULL);
        if (match != 1)
            return false;
    }
    time_t until = time(NULL) + (time_t)days * DAY_SECONDS;
    return X509_cmp_time(X509_get0_notAfter(certificate->x509), &until) > 0;
}

bool certificate_load(struct certificate *certificate, const char *stem, struct error *err)
{
    auto_free char *public_path = xasprintf("%s.pem", stem);
    auto_free char *private_path = xasprintf("%s.key", stem);
    auto_fclose FILE *public = fopen(public_path, "re");
    auto_fclose FILE *private = public ? fopen(private_path, "re") : NULL;
    if (!private)
        return error_from_errno(err, "open %s", public ? private_path : public_path);
    *certificate = (struct certificate){PEM_read_X509(public, NULL, NULL, NULL),
                                        PEM_read_PrivateKey(private, NULL, NULL, "")};
    if (certificate->x509 && certificate->key &&
        X509_check_private_key(certificate->x509, certificate->key))
        return true;
    certificate_clear(certificate);
    return openssl_failed(err, "read the certificate and key", stem);
}

static bool save_pem(BIO *pem, const char *stem, const char *extension, mode_t mode,
                     struct error *err)
{
    auto_free char *path = xasprintf("%s.%s", stem, extension);
    char *text;
    long size = BIO_get_mem_data(pem, &text);
    return file_replace(path, text, (size_t)size, mode, err);
}

bool certificate_save(const struct certificate *certificate, const char *stem, struct error *err)
{
    BIO *public = BIO_new(BIO_s_mem()), *private = BIO_new(BIO_s_secmem());
    bool encoded = public && private && PEM_write_bio_X509(public, certificate->x509) &&
                   PEM_write_bio_PrivateKey(private, certificate->key, NULL, NULL, 0, NULL, NULL);
    /* The key goes first, so that a certificate on disk has one. */
    bool saved = encoded ? save_pem(private, stem, "key", 0600, err) &&
                               save_pem(public, stem, "pem", 0644, err)
                         : openssl_failed(err, "encode", stem);
    BIO_free(public);
    BIO_free(private);
    return saved;
}
