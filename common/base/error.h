/* A function that can fail returns false (or NULL, or -1) and fills the caller's struct error. */
#pragma once

#include <stdbool.h>

#include "common/base/macros.h"

/* The numbers cross the wire: add new ones at the end. */
enum error_code {
    ERROR_NONE,
    ERROR_INTERNAL,        /* 500 */
    ERROR_INVALID,         /* 400 */
    ERROR_UNAUTHENTICATED, /* 401 */
    ERROR_FORBIDDEN,       /* 403 */
    ERROR_NOT_FOUND,       /* 404 */
    ERROR_EXISTS,          /* 409 */
    ERROR_CONFLICT,        /* 409: the thing is in the wrong state */
    ERROR_TOO_LARGE,       /* 413 */
    ERROR_QUOTA,           /* 429 */
    ERROR_UNSUPPORTED,     /* 501 */
    ERROR_UNAVAILABLE,     /* 503: full, or a peer is down; worth trying again */
    ERROR_TIMEOUT,         /* 504 */
    ERROR_NO_SPACE,        /* 507 */
    ERROR_CORRUPT,         /* 500: stored data is damaged or of an unknown version */
    ERROR_CANCELLED,       /* 499: the caller went away */
    ERROR_CODE_COUNT,
};

enum {
    ERROR_MESSAGE_MAX = 1024
};

struct error {
    enum error_code code;
    int system_errno; /* set by error_from_errno, else 0 */
    char message[ERROR_MESSAGE_MAX];
};

void error_format(struct error *err, enum error_code code, const char *format, ...)
    printf_like(3, 4);
void error_format_errno(struct error *err, const char *format, ...) printf_like(2, 3);
void error_format_prefix(struct error *err, const char *format, ...) printf_like(2, 3);

static inline bool error_failure(void)
{
    return false;
}

/* These three are false, so that `return error_set(...)` ends a function. They are macros so that
 * the compiler and the analyser can see that. `err` may be NULL. */
#define error_set(err, code, ...) (error_format(err, code, __VA_ARGS__), error_failure())
/* "MESSAGE: strerror(errno)". The code is ERROR_NO_SPACE for a full disk, ERROR_TIMEOUT for
 * ETIMEDOUT, ERROR_UNAVAILABLE when out of descriptors or memory, and else ERROR_INTERNAL. */
#define error_from_errno(err, ...) (error_format_errno(err, __VA_ARGS__), error_failure())
/* Turns the message into "PREFIX: message" and keeps the code. */
#define error_prefix(err, ...) (error_format_prefix(err, __VA_ARGS__), error_failure())

int error_http_status(enum error_code code);
