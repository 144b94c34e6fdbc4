/* The sandbox's log: the latest entries, in memory, for the host to read. */
#pragma once

#include "common/base/macros.h"
#include "proto/agent.pb-c.h"

enum {
    JOURNAL_ENTRIES_MAX = 256,
    JOURNAL_MESSAGE_MAX = 512
};

void journal_add(const char *format, ...) printf_like(1, 2);
/* Points `entries` at those after that sequence number, oldest first, and returns their count. They
 * last until the next journal_add. */
size_t journal_read(uint64_t after, Cube__AgentLogEntry *entries[JOURNAL_ENTRIES_MAX]);
