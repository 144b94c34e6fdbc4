/* The scheduler's one SQLite database. Writes go to a worker thread, which commits together all
 * that arrived while it was busy. Reads use a connection of their own, never wait, and see every
 * write that has returned. SQL is always a string literal, and is prepared once.
 *
 *     store_write(SQL("DELETE FROM volumes WHERE team = ? AND id = ?", team, id), &count, err);
 *
 *     auto_rows struct store_rows rows = store_read(SQL("SELECT id FROM volumes WHERE size > ?",
 * 0)); while (store_next(&rows)) use(store_text(&rows, 0)); return store_done(&rows, err);
 */
#pragma once

#include "common/base/message.h"

struct store_value {
    enum {
        STORE_NULL,
        STORE_INT,
        STORE_TEXT,
        STORE_BLOB,
        STORE_MESSAGE
    } type;
    int64_t number; /* or the size of a blob */
    const void *data;
};

enum {
    STORE_VALUES_MAX = 12
};

/* A statement and its parameters, which are borrowed until the call that takes it returns. */
struct store_statement {
    const char *sql;
    struct store_value values[STORE_VALUES_MAX];
};

static inline struct store_value store_int_value(int64_t number)
{
    return (struct store_value){.type = STORE_INT, .number = number};
}

static inline struct store_value store_text_value(const char *text)
{
    return (struct store_value){.type = text ? STORE_TEXT : STORE_NULL, .data = text};
}

static inline struct store_value store_same_value(struct store_value value)
{
    return value;
}

/* Parameters of SQL() that are neither integers nor strings. */
static inline struct store_value sql_blob(const void *data, size_t size)
{
    return (struct store_value){.type = STORE_BLOB, .number = (int64_t)size, .data = data};
}

static inline struct store_value sql_message(const void *message)
{
    return (struct store_value){.type = STORE_MESSAGE, .data = message};
}

/* clang-format off */
#define STORE_VALUE(x) _Generic((x), char *: store_text_value, const char *: store_text_value, \
                                struct store_value: store_same_value, default: store_int_value)(x),
#define STORE_1(x, ...) STORE_VALUE(x)
#define STORE_2(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_1(__VA_ARGS__))
#define STORE_3(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_2(__VA_ARGS__))
#define STORE_4(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_3(__VA_ARGS__))
#define STORE_5(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_4(__VA_ARGS__))
#define STORE_6(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_5(__VA_ARGS__))
#define STORE_7(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_6(__VA_ARGS__))
#define STORE_8(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_7(__VA_ARGS__))
#define STORE_9(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_8(__VA_ARGS__))
#define STORE_10(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_9(__VA_ARGS__))
#define STORE_11(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_10(__VA_ARGS__))
#define STORE_12(x, ...) STORE_VALUE(x) __VA_OPT__(STORE_11(__VA_ARGS__))
#define SQL(text, ...) \
    (&(const struct store_statement){.sql = "" text, __VA_OPT__(.values = {STORE_12(__VA_ARGS__)})})
/* clang-format on */

/* Opens or makes the database. Blocks. */
bool store_open(const char *path, struct error *err);
/* Waits for the writes in progress. */
void store_close(void);

/* Brings one module's tables up to date. Each step is a script that runs once, in a transaction;
 * a released step is never edited, only followed by another. Tables written by a later release are
 * ERROR_CORRUPT. Blocks: call it at start. */
bool store_migrate(const char *module, const char *const *steps, size_t count, struct error *err);

/* Waits until the change is durable. Writes take effect in the order of the calls. `changed`, which
 * may be NULL, gets the number of rows. A broken UNIQUE or PRIMARY KEY is ERROR_EXISTS, and any
 * other constraint ERROR_CONFLICT. */
bool store_write(const struct store_statement *statement, int64_t *changed, struct error *err);
/* The same for several statements, all or none. `changed` counts the rows of the last. */
bool store_write_all(const struct store_statement *const *statements, size_t count,
                     int64_t *changed, struct error *err);

/* A query in progress. Do not wait while one is open: copy what is needed and leave the scope. */
struct store_rows {
    struct sqlite3_stmt *statement;
    int status;
};

struct store_rows store_read(const struct store_statement *statement);
/* False at the end, and on a failure. */
bool store_next(struct store_rows *rows);
/* Ends the query, and says whether it has failed. */
bool store_done(struct store_rows *rows, struct error *err);

static inline void cleanup_rows(struct store_rows *rows)
{
    store_done(rows, NULL);
}

#define auto_rows auto_cleanup(cleanup_rows)

/* Columns count from 0. Text is never NULL; it and blobs last until the next row. */
int64_t store_int(struct store_rows *rows, int column);
const char *store_text(struct store_rows *rows, int column);
const void *store_blob(struct store_rows *rows, int column, size_t *size);
/* On the heap. If the bytes are not such a message: NULL, and the query ends as failed. */
void *store_message(struct store_rows *rows, int column, const ProtobufCMessageDescriptor *type);

/* The first column of the first row, or 0 if there is no row. */
bool store_read_int(const struct store_statement *statement, int64_t *value, struct error *err);
