/* The limits of a server that faces clients, as its operator sets them. */
#pragma once

#include "common/config/config.h"
#include "common/http/server.h"

struct http_settings {
    int64_t max_connections, max_requests, buffer_memory, head_seconds, stall_seconds;
};

/* clang-format off */
#define HTTP_SETTING(at, name, type, fallback, min, max) \
    {#name, type, (at) + offsetof(struct http_settings, name), fallback, min, max, NULL}
/* clang-format on */

/* Rows for a section's table, whose struct has its http_settings at offset `at`. */
#define HTTP_SETTINGS_KEYS(at, stall_seconds_default)                                              \
    HTTP_SETTING(at, max_connections, CONFIG_INT, "8192", 1, 1000000),                             \
        HTTP_SETTING(at, max_requests, CONFIG_INT, "0", 0, 1000000),                               \
        HTTP_SETTING(at, buffer_memory, CONFIG_SIZE, "512M", MIB, (int64_t)1 << 40),               \
        HTTP_SETTING(at, head_seconds, CONFIG_INT, "15", 1, 3600),                                 \
        HTTP_SETTING(at, stall_seconds, CONFIG_INT, stall_seconds_default, 1, 30 * 86400)

/* Lowered, with a warning, to what this process has descriptors for. */
struct http_limits http_settings_limits(const struct http_settings *settings);
