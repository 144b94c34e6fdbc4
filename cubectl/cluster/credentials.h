#pragma once

#include "common/base/error.h"

/* Makes what is missing in HOME/tls: the cluster's authority; a certificate for `domain`, renewed
 * before it ends; and trusted.pem, the system's authorities with ours. A server certificate from
 * another authority is left alone. */
bool credentials_prepare(const char *domain, struct error *err);
