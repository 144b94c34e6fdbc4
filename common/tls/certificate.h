/* A certificate authority, and the certificates that it signs. Keys are ECDSA on P-256. */
#pragma once

#include <openssl/types.h>

#include "common/base/error.h"

enum {
    /* A certificate starts this early, for machines whose clocks are behind. */
    CERTIFICATE_BACKDATE_SECONDS = 86400
};

struct certificate {
    X509 *x509;
    EVP_PKEY *key;
};

/* Empties it. A zeroed one is empty. */
void certificate_clear(struct certificate *certificate);

bool certificate_make_authority(struct certificate *authority, const char *name, int days,
                                struct error *err);
/* `names` are host names, `*.domain` patterns or IP addresses. */
bool certificate_issue(const struct certificate *authority, const char *const *names,
                       size_t name_count, int days, struct certificate *issued, struct error *err);

struct certificate_subject {
    const char *name, *unit, *serial;
};

/* For both ends of a connection. `issued` has the key, which may be only a public one. */
bool certificate_issue_mutual(const struct certificate *authority,
                              const struct certificate_subject *subject, int64_t seconds,
                              struct certificate *issued, struct error *err);
/* Whether it covers every name and is valid for `days` more. */
bool certificate_covers(const struct certificate *certificate, const char *const *names,
                        size_t name_count, int days);

/* As the PEM files STEM.pem and STEM.key; the key is private (0600). Both block. */
bool certificate_load(struct certificate *certificate, const char *stem, struct error *err);
bool certificate_save(const struct certificate *certificate, const char *stem, struct error *err);
