/* The audit records of each sandbox, as JSON lines in HOME/vswitch/audit-v1/TEAM/SANDBOX.jsonl. A
 * full file becomes SANDBOX.jsonl.1, in place of the one before. Files outlive their sandboxes by
 * [network] audit_days. `team` and `sandbox` must be safe as parts of a path. */
#pragma once

#include "common/base/error.h"
#include "common/net/record.h"

enum {
    JOURNAL_FILE_MAX = 4 << 20,
    JOURNAL_TEAM_MAX = 1 << 30,
    JOURNAL_PENDING_MAX = 1 << 20, /* for one sandbox, between two flushes */
};

/* Does not wait. False if too much is pending already. */
bool journal_append(const char *team, const char *sandbox, const Cube__NetworkRecord *record);

/* These wait. */
void journal_flush(void);
/* An array of the last `limit` records that were appended, or NULL. */
json_t *journal_read(const char *team, const char *sandbox, size_t limit, struct error *err);
/* Removes the files that are too old, and the oldest of a team that has too much. */
void journal_expire(void);
