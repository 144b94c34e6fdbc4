/* Both sides of the egress proxy's TLS. Its authority is HOME/vswitch/ca.pem, which sandboxes trust
 * and nothing else should. */
#pragma once

#include "common/http/transport.h"

/* Loads the authority, or makes it. Blocks. */
bool trust_start(struct error *err);
const char *trust_authority_pem(void);

/* Waits. Answers a guest's handshake as `name`. */
bool trust_accept(struct transport *guest, const char *name, struct error *err);
/* Waits. The server must prove that it is `name`: to the authorities in `ca_pem`, or if that is
 * empty to the host's and those of [network] trust. */
bool trust_connect(struct transport *server, const char *name, const char *ca_pem,
                   struct error *err);
bool trust_check_authorities(const char *ca_pem, struct error *err);
