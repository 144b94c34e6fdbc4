/* The signature on an envd file URL. */
#pragma once

#include <stdbool.h>

#include "proto/route.pb-c.h"

/* Whether `token` made it. Says nothing about whether it has expired. */
bool signature_made_by(const Cube__FileSignature *url, const char *token);
