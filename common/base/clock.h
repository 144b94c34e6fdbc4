#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CLOCK_TEXT_SIZE = 32
};

int64_t clock_monotonic_ms(void);
int64_t clock_monotonic_ns(void);
int64_t clock_wall_ms(void);
int64_t clock_wall_ns(void);

/* RFC 3339 in UTC with milliseconds: 2026-01-02T03:04:05.678Z. Returns `text`. */
char *clock_format(int64_t wall_ms, char text[CLOCK_TEXT_SIZE]);
/* Reads RFC 3339 with any offset and fraction. */
bool clock_parse(const char *text, int64_t *wall_ms);

/* What internal time-outs are multiplied by: CUBE_TIME_SCALE, for emulated hosts, or 1. */
int64_t time_scale(void);
