/* The sandboxes that should exist: all in memory, and each change stored before it is reported. */
#pragma once

#include "common/base/table.h"
#include "common/loop/task.h"
#include "proto/sandbox.pb-c.h"

struct record {
    Cube__Sandbox *sandbox; /* replaced by record_save, so take it again after a wait */
    struct task_mutex lock;
    unsigned references;
    bool removed;
};

/* The record, to read until the next wait; or NULL with ERROR_NOT_FOUND. Another team's sandbox is
 * not found. `team` is NULL for the cluster's own look-ups. */
struct record *record_find(const char *team, const char *id, struct error *err);

/* Finds the record and waits until no other operation is changing the sandbox. Each change to a
 * sandbox, here or on its node, is made under this lock. */
struct record *record_lock(const char *team, const char *id, struct error *err);
/* Takes NULL. */
void record_unlock(struct record *record);

static inline void cleanup_record(struct record **record)
{
    record_unlock(*record);
}

#define auto_record auto_cleanup(cleanup_record)

/* Stores a copy of `next` as the locked record's value, and waits. `next` is usually a shallow copy
 * of record->sandbox on the stack. On failure the record is unchanged. */
bool record_save(struct record *record, const Cube__Sandbox *next, struct error *err);

/* Every struct record by id, for table_foreach; those still starting too. */
const struct table *record_table(void);
