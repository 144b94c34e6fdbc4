#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HEX_SIZE(bytes) ((size_t)(bytes)*2 + 1)
#define BASE64_SIZE(bytes) (((size_t)(bytes) + 2) / 3 * 4 + 1)

/* `out` holds HEX_SIZE(size). Lower case. */
void hex_encode(char *out, const void *data, size_t size);
/* The value of a hexadecimal digit, or -1. */
int hex_digit(char digit);
/* `text` must be exactly 2 * size digits. */
bool hex_decode(void *out, size_t size, const char *text);

/* `out` holds BASE64_SIZE(size). Standard alphabet, padded. Returns the length. */
size_t base64_encode(char *out, const void *data, size_t size);
/* Takes both alphabets, padded or not. `out` holds length * 3 / 4 bytes. */
bool base64_decode(void *out, size_t *size, const char *text, size_t length);
