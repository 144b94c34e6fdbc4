/* Objects on an S3-compatible server. Every request, the scheduler's own too, is a URL that is
 * signed with AWS's Signature Version 4. */
#pragma once

#include <time.h>

#include "common/base/error.h"

struct s3_signer {
    const char *scheme, *authority; /* "https" and "HOST[:PORT]" */
    const char *region, *access_key, *secret_key;
};

/* On the heap. `path` starts with '/' and needs no escaping. */
char *s3_sign(const struct s3_signer *signer, const char *method, const char *path, time_t now,
              int seconds);

/* Checks of settings. */
bool s3_check_endpoint(const char *text, struct error *err);
bool s3_check_name(const char *text, struct error *err);
bool s3_check_prefix(const char *text, struct error *err);
bool s3_check_secret_file(const char *path, struct error *err);
bool s3_check_ca_file(const char *path, struct error *err);
