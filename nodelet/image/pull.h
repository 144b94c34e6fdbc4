/* Fetches images from registries, with skopeo. The host's registries.conf, certs.d and signature
 * policy apply; its stored credentials never do. */
#pragma once

#include <stdatomic.h>

#include "common/base/error.h"

struct pull {
    const char *image; /* with its registry: "docker.io/library/alpine:3" */
    const char *user, *password;
    /* The registry may use plain HTTP, or any certificate. */
    bool insecure;
    const char *ca; /* a PEM file of further authorities, or "" */
    uint64_t max_size;
    int64_t timeout_ms;
    const atomic_bool *cancelled;
};

/* Makes `folder` an OCI layout of the image, in the variant for this machine. Waits. */
bool image_pull(const struct pull *pull, const char *folder, struct error *err);

/* The registry's host and port, on the heap. */
char *image_registry(const char *image);

#define PULL_OPTION "--pull"

/* Becomes that command, with no privileges and the current folder as its own.
 * Whoever reads that folder must take it for a stranger's work. */
_Noreturn void image_pull_main(char **argv);
