/* Carries a connection request by request, so that each one's Host is checked and, inside TLS, each
 * one gets its credentials. */
#pragma once

#include "vswitch/egress/relayed.h"

/* Waits until the connection ends. The route is an allowed one to a name. With `tls`, the guest's
 * handshake has been answered, and the server's certificate is verified. `guest` is taken, and is
 * closed when this returns. */
void inspect_serve(struct relayed *relayed, struct transport *guest, bool tls);
