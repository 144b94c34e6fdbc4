#include "common/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum {
    MESSAGE_MAX = 2048,
    ESCAPE_MAX = 6
};

static const char *const level_names[] = {"debug", "info", "warn", "error"};
static const char *program_name = "";
static enum log_level least_level = LOG_LEVEL_INFO;
static _Thread_local char request_id[REQUEST_ID_SIZE];

void log_init(const char *program)
{
    program_name = program;
    const char *wanted = getenv("CUBE_LOG");
    for (size_t i = 0; wanted && i < ARRAY_SIZE(level_names); i++)
        if (text_equal(wanted, level_names[i]))
            least_level = (enum log_level)i;
}

static char *append_escaped(char *out, const char *text)
{
    for (size_t left = strlen(text); left;) {
        size_t length = text_utf8_length(text, left);
        unsigned char first = (unsigned char)*text;
        if (length == 0 || first < 0x20 || first == 0x7f) {
            out += snprintf(out, ESCAPE_MAX + 1, "\\u%04x", length ? first : 0xfffd);
            length = 1;
        } else {
            if (first == '"' || first == '\\')
                *out++ = '\\';
            out = mempcpy(out, text, length);
        }
        text += length;
        left -= length;
    }
    return out;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level < least_level)
        return;
    int saved = errno;
    char message[MESSAGE_MAX], time[CLOCK_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    char line[(MESSAGE_MAX + REQUEST_ID_SIZE) * ESCAPE_MAX + 256];
    text_format(line, sizeof(line), "{\"time\":\"%s\",\"level\":\"%s\",\"program\":\"%.32s",
                clock_format(clock_wall_ms(), time), level_names[level], program_name);
    char *end = line + strlen(line);
    if (*request_id)
        end = append_escaped(stpcpy(end, "\",\"request\":\""), request_id);
    end = append_escaped(stpcpy(end, "\",\"message\":\""), message);
    end = stpcpy(end, "\"}\n");
    file_write_all(STDERR_FILENO, line, (size_t)(end - line));
    errno = saved;
}

const char *log_request_id(void)
{
    return request_id;
}

void log_set_request_id(const char *id)
{
    text_copy(request_id, sizeof(request_id), id ? id : "");
}
