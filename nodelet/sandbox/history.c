#include "nodelet/sandbox/history.h"

#include <stdarg.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/message.h"

#define drop_oldest(array, count)                                                                  \
    (message_free((array)[0]), memmove((array), (array) + 1, --(count) * sizeof(void *)))

void history_note(struct history *history, const char *level, const char *format, ...)
{
    char text[ERROR_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    Cube__NodeLogEntry note = CUBE__NODE_LOG_ENTRY__INIT;
    note.time_ms = clock_wall_ms();
    note.level = (char *)level;
    note.message = text;
    if (history->note_count == HISTORY_NOTES_MAX)
        drop_oldest(history->notes, history->note_count);
    array_append(history->notes, history->note_count, message_copy(&note));
}

void history_add_sample(struct history *history, const Cube__NodeMetric *sample)
{
    if (history->sample_count == HISTORY_SAMPLES_MAX)
        drop_oldest(history->samples, history->sample_count);
    array_append(history->samples, history->sample_count, message_copy(sample));
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->sample_count; i++)
        message_free(history->samples[i]);
    for (size_t i = 0; i < history->note_count; i++)
        message_free(history->notes[i]);
    free(history->samples);
    free(history->notes);
}
