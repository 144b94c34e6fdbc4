#include "scheduler/store/store.h"

#include <fcntl.h>
#include <sqlite3.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/loop/task.h"
#include "common/metrics/metric.h"

enum {
    BUSY_TIMEOUT_MS = 5000
};

struct connection {
    sqlite3 *db;
    struct table idle; /* prepared statements that are not in use, by their text */
};

/* One call of store_write_all. */
struct write {
    STAILQ_ENTRY(write) link;
    const struct store_statement *const *statements;
    size_t count;
    int64_t changed;
    bool ok, done;
    struct error err;
    struct task_signal finished;
};

STAILQ_HEAD(batch, write);

METRIC(commit_times, HISTOGRAM, "cube_database_commit_seconds", "How long commits took.");
METRIC(commit_failures, COUNTER, "cube_database_commit_failures_total", "Commits that failed.");

static struct connection reader, writer;
static struct batch waiting = STAILQ_HEAD_INITIALIZER(waiting);
static struct task_group committer;

static bool fail(int status, const char *detail, struct error *err)
{
    enum error_code code = ERROR_INTERNAL;
    if (status == SQLITE_CONSTRAINT_UNIQUE || status == SQLITE_CONSTRAINT_PRIMARYKEY)
        code = ERROR_EXISTS;
    else if ((status & 0xff) == SQLITE_CONSTRAINT)
        code = ERROR_CONFLICT;
    else if (status == SQLITE_FULL)
        code = ERROR_NO_SPACE;
    else if ((status & 0xff) == SQLITE_CORRUPT || status == SQLITE_NOTADB)
        code = ERROR_CORRUPT;
    else if ((status & 0xff) == SQLITE_BUSY)
        code = ERROR_UNAVAILABLE;
    return error_set(err, code, "the scheduler's database: %s", detail);
}

static bool run_script(struct connection *connection, const char *script, struct error *err)
{
    int status = sqlite3_exec(connection->db, script, NULL, NULL, NULL);
    return status == SQLITE_OK || fail(status, sqlite3_errmsg(connection->db), err);
}

static int bind_value(sqlite3_stmt *prepared, int place, const struct store_value *value)
{
    switch (value->type) {
    case STORE_INT:
        return sqlite3_bind_int64(prepared, place, value->number);
    case STORE_TEXT:
        return sqlite3_bind_text(prepared, place, value->data, -1, SQLITE_TRANSIENT);
    case STORE_BLOB:
        return sqlite3_bind_blob64(prepared, place, value->data ? value->data : "",
                                   (sqlite3_uint64)value->number, SQLITE_TRANSIENT);
    case STORE_MESSAGE: {
        size_t size;
        uint8_t *bytes = message_pack(value->data, &size);
        return sqlite3_bind_blob64(prepared, place, bytes, size, free);
    }
    default:
        return sqlite3_bind_null(prepared, place);
    }
}

static int prepare(struct connection *connection, const struct store_statement *statement,
                   sqlite3_stmt **prepared)
{
    int status = SQLITE_OK;
    *prepared = table_remove(&connection->idle, statement->sql);
    if (!*prepared)
        status = sqlite3_prepare_v3(connection->db, statement->sql, -1, SQLITE_PREPARE_PERSISTENT,
                                    prepared, NULL);
    int count = MIN(sqlite3_bind_parameter_count(*prepared), STORE_VALUES_MAX);
    for (int i = 0; i < count && status == SQLITE_OK; i++)
        status = bind_value(*prepared, i + 1, &statement->values[i]);
    return status;
}

static void put_back(struct connection *connection, sqlite3_stmt *prepared)
{
    if (!prepared)
        return;
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
    sqlite3_finalize(table_put(&connection->idle, sqlite3_sql(prepared), prepared));
}

static bool execute(const struct store_statement *statement, struct error *err)
{
    sqlite3_stmt *prepared;
    int status = prepare(&writer, statement, &prepared);
    while (status == SQLITE_OK || status == SQLITE_ROW)
        status = sqlite3_step(prepared);
    bool ok = status == SQLITE_DONE || fail(status, sqlite3_errmsg(writer.db), err);
    put_back(&writer, prepared);
    return ok;
}

static bool abandon_transaction(void)
{
    if (!sqlite3_get_autocommit(writer.db))
        execute(SQL("ROLLBACK"), NULL);
    return false;
}

/* A write that fails is undone alone. False if the whole transaction is lost. */
static bool apply(struct write *write, struct error *err)
{
    if (!execute(SQL("SAVEPOINT one"), err))
        return false;
    write->ok = true;
    for (size_t i = 0; i < write->count && write->ok; i++)
        write->ok = execute(write->statements[i], &write->err);
    write->changed = sqlite3_changes64(writer.db);
    if (sqlite3_get_autocommit(writer.db)) {
        *err = write->err;
        return false;
    }
    return (write->ok || execute(SQL("ROLLBACK TO one"), err)) && execute(SQL("RELEASE one"), err);
}

static bool commit_batch(void *argument, struct error *err)
{
    struct batch *batch = argument;
    if (!execute(SQL("BEGIN IMMEDIATE"), err))
        return false;
    struct write *write;
    STAILQ_FOREACH (write, batch, link) {
        if (!apply(write, err))
            return abandon_transaction();
    }
    return execute(SQL("COMMIT"), err) || abandon_transaction();
}

static void commit_waiting(void *unused)
{
    (void)unused;
    while (!STAILQ_EMPTY(&waiting)) {
        struct batch batch = STAILQ_HEAD_INITIALIZER(batch);
        STAILQ_CONCAT(&batch, &waiting);
        struct error err = {0};
        int64_t began = clock_monotonic_ns();
        bool committed = task_offload(commit_batch, &batch, &err);
        metric_time(&commit_times, began, NULL);
        metric_add(&commit_failures, !committed, NULL);
        struct write *write;
        STAILQ_FOREACH (write, &batch, link) {
            if (!committed) {
                write->ok = false;
                write->err = err;
            }
            write->done = true;
            task_signal_notify(&write->finished);
        }
    }
}

bool store_write_all(const struct store_statement *const *statements, size_t count,
                     int64_t *changed, struct error *err)
{
    auto_free struct write *write = xnew(struct write);
    write->statements = statements;
    write->count = count;
    STAILQ_INSERT_TAIL(&waiting, write, link);
    if (committer.running == 0)
        task_group_start(&committer, commit_waiting, NULL);
    while (!write->done)
        task_signal_wait(&write->finished, TASK_FOREVER);
    if (changed)
        *changed = write->ok ? write->changed : 0;
    if (!write->ok && err)
        *err = write->err;
    return write->ok;
}

bool store_write(const struct store_statement *statement, int64_t *changed, struct error *err)
{
    return store_write_all(&statement, 1, changed, err);
}

struct store_rows store_read(const struct store_statement *statement)
{
    struct store_rows rows;
    rows.status = prepare(&reader, statement, &rows.statement);
    return rows;
}

bool store_next(struct store_rows *rows)
{
    if (rows->statement && (rows->status == SQLITE_OK || rows->status == SQLITE_ROW))
        rows->status = sqlite3_step(rows->statement);
    return rows->statement && rows->status == SQLITE_ROW;
}

bool store_done(struct store_rows *rows, struct error *err)
{
    int status = rows->status;
    bool ok = status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE;
    if (!ok) {
        bool has_detail = sqlite3_extended_errcode(reader.db) == status;
        fail(status, has_detail ? sqlite3_errmsg(reader.db) : sqlite3_errstr(status), err);
    }
    put_back(&reader, take_pointer(&rows->statement));
    return ok;
}

int64_t store_int(struct store_rows *rows, int column)
{
    return sqlite3_column_int64(rows->statement, column);
}

const char *store_text(struct store_rows *rows, int column)
{
    const unsigned char *text = sqlite3_column_text(rows->statement, column);
    return text ? (const char *)text : "";
}

const void *store_blob(struct store_rows *rows, int column, size_t *size)
{
    const void *data = sqlite3_column_blob(rows->statement, column);
    *size = (size_t)sqlite3_column_bytes(rows->statement, column);
    return data ? data : "";
}

void *store_message(struct store_rows *rows, int column, const ProtobufCMessageDescriptor *type)
{
    size_t size;
    const void *data = store_blob(rows, column, &size);
    void *message = message_unpack(type, data, size);
    if (!message)
        rows->status = SQLITE_CORRUPT;
    return message;
}

bool store_read_int(const struct store_statement *statement, int64_t *value, struct error *err)
{
    struct store_rows rows = store_read(statement);
    *value = store_next(&rows) ? store_int(&rows, 0) : 0;
    return store_done(&rows, err);
}

static bool migrate_step(const char *module, const char *script, int64_t version, struct error *err)
{
    return (execute(SQL("BEGIN IMMEDIATE"), err) && run_script(&writer, script, err) &&
            execute(SQL("REPLACE INTO schema_versions VALUES (?, ?)", module, version), err) &&
            execute(SQL("COMMIT"), err)) ||
           abandon_transaction();
}

bool store_migrate(const char *module, const char *const *steps, size_t count, struct error *err)
{
    /* The writing connection is the worker's while a batch is being committed. */
    task_group_wait(&committer);
    int64_t version;
    if (!store_read_int(SQL("SELECT version FROM schema_versions WHERE module = ?", module),
                        &version, err))
        return false;
    if (version < 0 || (uint64_t)version > count)
        return error_set(err, ERROR_CORRUPT,
                         "the database has version %jd of the %s tables, but this release knows "
                         "only %zu: run the newer release, or restore a backup",
                         (intmax_t)version, module, count);
    for (; (uint64_t)version < count; version++) {
        if (!migrate_step(module, steps[version], version + 1, err))
            return error_prefix(err, "bring the %s tables to version %jd", module,
                                (intmax_t)version + 1);
    }
    return true;
}

static bool connection_open(struct connection *connection, const char *path, const char *setup,
                            struct error *err)
{
    int status =
        sqlite3_open_v2(path, &connection->db,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE, NULL);
    if (status != SQLITE_OK)
        return fail(status, sqlite3_errstr(status), err);
    sqlite3_busy_timeout(connection->db, BUSY_TIMEOUT_MS);
    return run_script(connection, setup, err);
}

static void finalize(void *prepared)
{
    sqlite3_finalize(prepared);
}

static void connection_close(struct connection *connection)
{
    table_clear(&connection->idle, finalize);
    sqlite3_close_v2(take_pointer(&connection->db));
}

bool store_open(const char *path, struct error *err)
{
    /* It holds tokens. SQLite gives its other files the mode of this one. */
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_from_errno(err, "open %s", path);
    close(fd);

    if (connection_open(&writer, path,
                        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                        "PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
                        "CREATE TABLE IF NOT EXISTS schema_versions ("
                        "  module TEXT PRIMARY KEY, version INTEGER NOT NULL)",
                        err) &&
        connection_open(&reader, path, "PRAGMA query_only = ON", err))
        return true;
    store_close();
    return error_prefix(err, "open %s", path);
}

void store_close(void)
{
    task_group_wait(&committer);
    connection_close(&reader);
    connection_close(&writer);
}
