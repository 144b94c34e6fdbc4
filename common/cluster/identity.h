/* What a daemon proves itself with: a key, its certificate, and the cluster's authority. The
 * certificate's subject is a struct peer. This authority signs nothing else. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base/cleanup.h"
#include "common/cluster/peer.h"
#include "common/tls/certificate.h"
#include "common/tls/digest.h"

/* Zeroed is empty. */
struct identity {
    struct certificate own;
    X509 *authority;
};

void identity_clear(struct identity *identity);

#define auto_identity auto_cleanup(identity_clear)

/* Keys and certificates travel as DER on the heap. */
void identity_der_clear(ProtobufCBinaryData *der);

#define auto_der auto_cleanup(identity_der_clear)

ProtobufCBinaryData identity_der(const X509 *x509);

/* Gives an empty identity a new key, and returns the public half. */
ProtobufCBinaryData identity_begin(struct identity *identity);
/* The authority's part: a certificate that says that `public_key` is `peer`'s. */
bool identity_certify(const struct certificate *authority, const struct peer *peer,
                      ProtobufCBinaryData public_key, int64_t seconds,
                      ProtobufCBinaryData *certificate, struct error *err);
/* Completes what identity_begin started, if the three parts belong together. */
bool identity_finish(struct identity *identity, ProtobufCBinaryData certificate,
                     ProtobufCBinaryData authority, struct error *err);

/* Reads the subject of a certificate that has been verified. */
bool identity_subject(const X509 *x509, struct peer *peer);
/* What a join token pins. */
void identity_fingerprint(const X509 *x509, char text[DIGEST_TEXT_SIZE]);
/* Whether it is empty, or half of its life has passed. */
bool identity_is_due(const struct identity *identity);

/* As PEM text, on the heap: a line with the version, the key, the certificate, the authority. */
char *identity_encode(const struct identity *identity);
bool identity_decode(struct identity *identity, const char *text, struct error *err);
/* The same as a file, replaced atomically. Both block. */
bool identity_save(const struct identity *identity, const char *path, struct error *err);
bool identity_load(struct identity *identity, const char *path, struct error *err);
