/* SSH keys that follow from a secret. A sandbox's host key follows from its access token, so the
 * owner knows it before connecting, it outlasts any pause, and a copy of the sandbox has another.
 *
 * They are ECDSA keys on P-256: that is the kind whose file OpenSSH reads without the public half,
 * which the agent has no library to compute. */
#pragma once

#include "common/channel/sha256.h"

#define SSH_KEY_TYPE "ecdsa-sha2-nistp256"

struct ssh_key {
    uint8_t scalar[SHA256_SIZE]; /* most significant byte first */
};

struct ssh_key ssh_key_derive(const char *secret);
/* The text of its private key file, on the heap. */
char *ssh_key_file(const struct ssh_key *key);
