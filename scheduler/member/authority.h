/* The cluster's certificate authority, which is kept in the database, and the scheduler's own
 * identity. */
#pragma once

#include "common/cluster/identity.h"

/* Makes the authority if there is none, and keeps the scheduler's identity fresh. Waits. */
bool authority_start(struct error *err);

const X509 *authority_certificate(void);
/* For `[cluster] certificate_seconds`. */
bool authority_certify(const struct peer *peer, ProtobufCBinaryData public_key,
                       ProtobufCBinaryData *certificate, struct error *err);
/* When a certificate that is issued now ends, in milliseconds since 1970. */
int64_t authority_horizon(void);
