/* The signature on an envd URL: E2B's on /files, and the same on /ssh. */
#pragma once

#include <stdbool.h>

#include "proto/route.pb-c.h"

/* On the heap. */
char *signature_make(const Cube__FileSignature *url, const char *token);
/* Whether `token` made it. Says nothing about whether it has expired. */
bool signature_made_by(const Cube__FileSignature *url, const char *token);
