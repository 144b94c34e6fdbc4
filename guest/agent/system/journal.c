#include "guest/agent/system/journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/text.h"

static Cube__AgentLogEntry ring[JOURNAL_ENTRIES_MAX];
static uint64_t written;

void journal_add(const char *format, ...)
{
    char text[JOURNAL_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    Cube__AgentLogEntry *entry = &ring[written % JOURNAL_ENTRIES_MAX];
    free(entry->message);
    cube__agent_log_entry__init(entry);
    entry->sequence = ++written;
    entry->wall_ms = clock_wall_ms();
    entry->message = text_to_utf8(text, strlen(text));
}

size_t journal_read(uint64_t after, Cube__AgentLogEntry *entries[JOURNAL_ENTRIES_MAX])
{
    uint64_t oldest = written > JOURNAL_ENTRIES_MAX ? written - JOURNAL_ENTRIES_MAX : 0;
    size_t count = 0;
    for (uint64_t i = MAX(after, oldest); i < written; i++)
        entries[count++] = &ring[i % JOURNAL_ENTRIES_MAX];
    return count;
}
