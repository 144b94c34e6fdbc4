#include "common/base/clock.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/text.h"

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t clock_monotonic_ns(void)
{
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_monotonic_ms(void)
{
    return clock_monotonic_ns() / 1000000;
}

int64_t clock_wall_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

int64_t clock_wall_ms(void)
{
    return clock_wall_ns() / 1000000;
}

char *clock_format(int64_t wall_ms, char text[CLOCK_TEXT_SIZE])
{
    int fraction = (int)((wall_ms % 1000 + 1000) % 1000);
    time_t seconds = wall_ms / 1000 - (wall_ms % 1000 < 0);
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    text_format(text, CLOCK_TEXT_SIZE, "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", parts.tm_year + 1900,
                parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                fraction);
    return text;
}

bool clock_parse(const char *text, int64_t *wall_ms)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return false;
    int64_t fraction = 0;
    if (*rest == '.') {
        if (!isdigit((unsigned char)*++rest))
            return false;
        for (int64_t weight = 100; isdigit((unsigned char)*rest); rest++, weight /= 10)
            fraction += (*rest - '0') * weight;
    }
    rest = strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return false;
    *wall_ms = (timegm(&parts) - zone.tm_gmtoff) * 1000 + fraction;
    return true;
}

int64_t time_scale(void)
{
    static _Thread_local int64_t scale;
    if (scale == 0) {
        const char *text = getenv("CUBE_TIME_SCALE");
        if (!text || !text_to_int(text, 1, 1000, &scale))
            scale = 1;
    }
    return scale;
}
