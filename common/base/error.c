#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"

/* Drops the start of a UTF-8 character whose end did not fit. */
static void end_whole(char *text)
{
    size_t length = strlen(text), last = length;
    while (last > 0 && length - last < 4 && (text[--last] & 0xc0) == 0x80)
        ;
    if (length == ERROR_MESSAGE_MAX - 1 && text_utf8_length(text + last, length - last) == 0)
        text[last] = '\0';
}

/* By way of a copy, so that an argument may be the error's own message. */
static void write_message(struct error *err, const char *format, va_list arguments,
                          const char *cause)
{
    char text[ERROR_MESSAGE_MAX];
    int length = vsnprintf(text, sizeof(text), format, arguments);
    if (cause && length >= 0 && (size_t)length < sizeof(text))
        text_format(text + length, sizeof(text) - (size_t)length, ": %s", cause);
    end_whole(text);
    text_copy(err->message, sizeof(err->message), text);
}

void error_format(struct error *err, enum error_code code, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_message(err, format, arguments, NULL);
    va_end(arguments);
    err->code = code;
    err->system_errno = 0;
}

static enum error_code code_of_errno(int number)
{
    switch (number) {
    case ENOSPC:
    case EDQUOT:
        return ERROR_NO_SPACE;
    case ETIMEDOUT:
        return ERROR_TIMEOUT;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ERROR_UNAVAILABLE;
    default:
        return ERROR_INTERNAL;
    }
}

void error_format_errno(struct error *err, const char *format, ...)
{
    if (!err)
        return;
    int number = errno;
    char cause[128];
    va_list arguments;
    va_start(arguments, format);
    write_message(err, format, arguments, strerror_r(number, cause, sizeof(cause)));
    va_end(arguments);
    err->code = code_of_errno(number);
    err->system_errno = errno = number;
}

void error_format_prefix(struct error *err, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_message(err, format, arguments, err->message);
    va_end(arguments);
}

int error_http_status(enum error_code code)
{
    static const int statuses[ERROR_CODE_COUNT] = {
        [ERROR_NONE] = 200,        [ERROR_INTERNAL] = 500,
        [ERROR_INVALID] = 400,     [ERROR_UNAUTHENTICATED] = 401,
        [ERROR_FORBIDDEN] = 403,   [ERROR_NOT_FOUND] = 404,
        [ERROR_EXISTS] = 409,      [ERROR_CONFLICT] = 409,
        [ERROR_TOO_LARGE] = 413,   [ERROR_QUOTA] = 429,
        [ERROR_UNSUPPORTED] = 501, [ERROR_UNAVAILABLE] = 503,
        [ERROR_TIMEOUT] = 504,     [ERROR_NO_SPACE] = 507,
        [ERROR_CORRUPT] = 500,     [ERROR_CANCELLED] = 499,
    };
    return (unsigned)code < ERROR_CODE_COUNT ? statuses[code] : 500;
}
