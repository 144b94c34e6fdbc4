#include "common/http/settings.h"

#include <sys/resource.h>

#include "common/base/log.h"
#include "common/base/share.h"
#include "common/http/engine/room.h"

struct http_limits http_settings_limits(const struct http_settings *settings)
{
    size_t connections = (size_t)settings->max_connections;
    struct http_limits limits = {
        .head_timeout_ms = settings->head_seconds * 1000,
        .stall_timeout_ms = settings->stall_seconds * 1000,
        .connections = connections,
        .requests = settings->max_requests ? (size_t)settings->max_requests
                                           : MAX(connections, (size_t)HTTP_REQUESTS_DEFAULT),
        .memory = (size_t)settings->buffer_memory,
    };
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return limits;
    /* A connection may need a second descriptor, and a sixth of them are left for all else. */
    size_t with_reserve = files.rlim_cur / 12 * 5;
    size_t fitting = with_reserve * SHARE_RESERVE_PARTS / (SHARE_RESERVE_PARTS + 1);
    limits.surplus = MIN(files.rlim_cur / 16, (size_t)ROOM_SURPLUS_MAX);
    if (connections > fitting) {
        log_warn("taking %zu connections, not %zu, since only %ju files may be open", fitting,
                 connections, (uintmax_t)files.rlim_cur);
        limits.connections = fitting;
    }
    return limits;
}
