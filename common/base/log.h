/* One JSON object a line on standard error: time, level, program, request id and message. The
 * message is escaped, so users' text cannot forge a line. Safe on any thread. */
#pragma once

#include "common/base/macros.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARN,
    LOG_LEVEL_ERROR
};

enum {
    REQUEST_ID_SIZE = 40
};

/* CUBE_LOG=debug|info|warn|error sets the least level that is written; the default is info. */
void log_init(const char *program);
void log_write(enum log_level level, const char *format, ...) printf_like(2, 3);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)

/* The id of the request being served, or "". Each task has its own, inherited from its starter;
 * RPCs carry it to the next service. */
const char *log_request_id(void);
void log_set_request_id(const char *id);
