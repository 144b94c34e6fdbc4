/* Randomness from the kernel, fit for secrets. */
#pragma once

#include <stddef.h>

void random_bytes(void *out, size_t size);
/* These fill `out` with size - 1 characters and a NUL. */
void random_hex(char *out, size_t size);
/* Lower-case letters and digits, starting with a letter: safe in host names and paths. */
void random_id(char *out, size_t size);
