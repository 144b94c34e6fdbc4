/* An SSH credential on disk: a folder with a private key, the host's public key, an ssh_config
 * entry, and a ticket. The ticket is a signed URL that opens SSH for that key and one user until it
 * expires. None of it holds the API key or the sandbox's token. */
#pragma once

#include "cubectl/sandbox/envd.h"

enum {
    CREDENTIAL_NAME_MAX = 64
};

struct credential {
    const char *folder; /* absolute */
    const char *host;   /* its name for ssh */
    const char *user;
    int64_t expires_at; /* seconds since 1970 */
};

/* Makes a new key, and replaces the files. Returns the ssh_config entry on the heap, or NULL. */
char *credential_issue(const struct credential *credential, const struct envd *envd,
                       struct error *err);

/* The ticket in a folder, or NULL. It has `url`, `authority`, `sandboxID`, `target` and
 * `expiresAt`. */
json_t *credential_ticket(const char *folder, struct error *err);

/* Removes the credentials under `parent` that expired before then, and nothing else. */
void credential_sweep(const char *parent, int64_t before);
