#include <criterion/criterion.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/loop/task.h"
#include "scheduler/store/store.h"

static const char *const steps[] = {
    "CREATE TABLE numbers (n INTEGER PRIMARY KEY)",
    "ALTER TABLE numbers ADD COLUMN word TEXT",
    "CREATE TABLE half (n); not sql",
};

static char folder[] = "/tmp/store-XXXXXX", *path;
static struct error err;

static void set_up(void)
{
    cr_assert(mkdtemp(folder));
    path = xasprintf("%s/test.db", folder);
    cr_assert(store_open(path, &err) && store_migrate("test", steps, 1, &err), "%s", err.message);
}

static void tear_down(void)
{
    store_close();
    tree_remove(folder, NULL);
    free(path);
}

TestSuite(store, .init = set_up, .fini = tear_down);

static int64_t read_int(const struct store_statement *statement)
{
    int64_t value;
    cr_assert(store_read_int(statement, &value, &err), "%s", err.message);
    return value;
}

/* Every third one breaks a constraint with its second statement. */
static void write_pair(void *argument)
{
    int64_t n = *(const int64_t *)argument;
    bool breaks = n % 3 == 0;
    const struct store_statement *pair[] = {
        SQL("INSERT INTO numbers (n) VALUES (?)", n),
        SQL("INSERT INTO numbers (n) VALUES (?)", breaks ? n : -n),
    };
    struct error own = {0};
    cr_assert_eq(store_write_all(pair, 2, NULL, &own), !breaks, "%s", own.message);
    cr_assert_eq(own.code, breaks ? ERROR_EXISTS : ERROR_NONE);
    cr_assert_eq(read_int(SQL("SELECT count(*) FROM numbers WHERE abs(n) = ?", n)), breaks ? 0 : 2);
}

static void write_together(void *unused)
{
    (void)unused;
    int64_t numbers[30];
    struct task_group group = {0};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        numbers[i] = (int64_t)i + 1;
        task_group_start(&group, write_pair, &numbers[i]);
    }
    task_group_wait(&group);
}

Test(store, a_failed_write_is_undone_without_those_committed_beside_it)
{
    task_run(write_together, NULL);
    store_close();
    cr_assert(store_open(path, &err));
    cr_assert_eq(read_int(SQL("SELECT count(*) FROM numbers")), 40);
}

Test(store, migrations_run_once_and_a_broken_one_leaves_nothing)
{
    cr_assert(store_migrate("test", steps, 2, &err), "%s", err.message);
    cr_assert(store_migrate("test", steps, 2, &err), "%s", err.message);
    cr_assert_not(store_migrate("test", steps, 3, &err));
    cr_assert(strstr(err.message, "test tables to version 3"), "%s", err.message);
    cr_assert_eq(read_int(SQL("SELECT count(*) FROM sqlite_schema WHERE name = 'half'")), 0);
    cr_assert_eq(read_int(SQL("SELECT version FROM schema_versions")), 2);
}

Test(store, tables_of_a_later_release_are_refused)
{
    cr_assert(store_migrate("test", steps, 2, &err));
    cr_assert_not(store_migrate("test", steps, 1, &err));
    cr_assert_eq(err.code, ERROR_CORRUPT);
}

Test(store, a_file_that_is_no_database_is_refused)
{
    store_close();
    char junk[4096];
    memset(junk, 'x', sizeof junk);
    cr_assert(file_replace(path, junk, sizeof junk, 0600, &err));
    cr_assert_not(store_open(path, &err));
    cr_assert_eq(err.code, ERROR_CORRUPT, "%s", err.message);
}

Test(store, only_its_owner_can_read_it)
{
    auto_free char *log = xasprintf("%s-wal", path);
    struct stat file, log_file;
    cr_assert(stat(path, &file) == 0 && stat(log, &log_file) == 0);
    cr_assert_eq((file.st_mode | log_file.st_mode) & 077, 0);
}

static void overfill(void *unused)
{
    (void)unused;
    cr_assert(store_write(SQL("PRAGMA max_page_count = 20"), NULL, &err), "%s", err.message);
    cr_assert_not(store_write(SQL("INSERT INTO numbers VALUES (1, zeroblob(1e6))"), NULL, &err));
    cr_assert_eq(err.code, ERROR_NO_SPACE, "%s", err.message);
    cr_assert(store_write(SQL("INSERT INTO numbers VALUES (2, ?)", "two"), NULL, &err));
    cr_assert_eq(read_int(SQL("SELECT sum(n) FROM numbers")), 2);
}

Test(store, it_goes_on_after_running_out_of_space)
{
    cr_assert(store_migrate("test", steps, 2, &err));
    task_run(overfill, NULL);
}
