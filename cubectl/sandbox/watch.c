#include "cubectl/sandbox/watch.h"

#include <sys/ioctl.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

#define CLEAR_SCREEN "\033[H\033[2J"

enum {
    FOLLOW_INTERVAL_MS = 500,
    /* Nodes take a sample this often. */
    TOP_INTERVAL_MS = 5000,
    IDS_AT_ONCE = 100,
};

/* Entries have no id, and several can share a millisecond. */
struct log_place {
    int64_t time_ms;
    size_t seen_then;
};

static void print_entry(const struct invocation *call, const json_t *entry)
{
    if (call->json) {
        json_dumpf(entry, stdout, JSON_COMPACT);
    } else {
        auto_free char *line =
            xasprintf("%s %-5s %s", json_get_text(entry, "timestamp"),
                      json_get_text(entry, "level"), json_get_text(entry, "message"));
        output_text(stdout, line, false);
    }
    putchar('\n');
}

/* Prints the entries that follow `place`, and moves it. `more` says whether there were any. */
static bool print_page(const struct invocation *call, struct log_place *place, bool *more,
                       struct error *err)
{
    const char *level = invocation_option(call, "level");
    auto_free char *cursor = xasprintf("%jd", (intmax_t)place->time_ms);
    auto_free char *path = client_path("/v2/sandboxes/%s/logs?cursor=%s&level=%s",
                                       call->operands[0], cursor, level ? level : "debug");
    auto_json json_t *page = NULL;
    if (!client_call("GET", path, NULL, &page, err))
        return false;
    const json_t *entries = json_object_get(page, "logs");
    *more = json_array_size(entries) > place->seen_then;
    for (size_t i = place->seen_then; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        int64_t time_ms = place->time_ms;
        clock_parse(json_get_text(entry, "timestamp"), &time_ms);
        *place = (struct log_place){time_ms, time_ms == place->time_ms ? place->seen_then + 1 : 1};
        print_entry(call, entry);
    }
    return fflush(stdout) == 0 || error_from_errno(err, "write the output");
}

static bool logs(struct invocation *call, struct error *err)
{
    struct log_place place = {0};
    for (bool more, found = false;; found = true) {
        if (!print_page(call, &place, &more, err))
            return found && err->code == ERROR_NOT_FOUND;
        if (!more && !invocation_option(call, "follow"))
            return true;
        if (!more)
            task_sleep(FOLLOW_INTERVAL_MS);
    }
}

static json_t *mebibytes(const json_t *sample, const char *key)
{
    const json_t *bytes = json_object_get(sample, key);
    return bytes ? json_integer(json_integer_value(bytes) / (json_int_t)MIB) : json_null();
}

static bool add_rows(const json_t *sandboxes, size_t first, json_t *rows, struct error *err)
{
    size_t end = MIN(first + IDS_AT_ONCE, json_array_size(sandboxes));
    auto_free char *ids = xstrdup("");
    for (size_t i = first; i < end; i++) {
        auto_free char *before = ids;
        ids = xasprintf("%s%s%s", before, i > first ? "," : "",
                        json_get_text(json_array_get(sandboxes, i), "sandboxID"));
    }
    auto_free char *path = client_path("/sandboxes/metrics?sandbox_ids=%s", ids);
    auto_json json_t *latest = NULL;
    if (!client_call("GET", path, NULL, &latest, err))
        return false;
    for (size_t i = first; i < end; i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *id = json_get_text(sandbox, "sandboxID");
        const json_t *sample = json_object_get(json_object_get(latest, "sandboxes"), id);
        double cpu = json_number_value(json_object_get(sample, "cpuUsedPct"));
        json_array_append_new(
            rows,
            json_pack("{ss ss ss so so sO? so}", "sandboxID", id, "alias",
                      json_get_text(sandbox, "alias"), "nodeID", json_get_text(sandbox, "clientID"),
                      "cpuPercent", sample ? json_integer((json_int_t)(cpu + 0.5)) : json_null(),
                      "memoryUsedMB", mebibytes(sample, "memUsed"), "memoryMB",
                      json_object_get(sandbox, "memoryMB"), "diskUsedMB",
                      mebibytes(sample, "diskUsed")));
    }
    return true;
}

static int compare_rows(const void *left, const void *right, void *key)
{
    json_int_t a = json_integer_value(json_object_get(*(json_t *const *)left, key));
    json_int_t b = json_integer_value(json_object_get(*(json_t *const *)right, key));
    return (a < b) - (a > b);
}

/* The `limit` rows with the most of `key`, or NULL. */
static json_t *heaviest(const char *key, size_t limit, struct error *err)
{
    auto_json json_t *sandboxes = NULL;
    auto_json json_t *rows = json_array();
    if (!client_list("/v2/sandboxes?state=running&limit=1000", &sandboxes, err))
        return NULL;
    for (size_t first = 0; first < json_array_size(sandboxes); first += IDS_AT_ONCE)
        if (!add_rows(sandboxes, first, rows, err))
            return NULL;
    size_t count = json_array_size(rows);
    auto_free json_t **order = xcalloc(count + 1, sizeof(json_t *));
    for (size_t i = 0; i < count; i++)
        order[i] = json_array_get(rows, i);
    qsort_r(order, count, sizeof(json_t *), compare_rows, (void *)key);
    json_t *sorted = json_array();
    for (size_t i = 0; i < MIN(count, limit); i++)
        json_array_append(sorted, order[i]);
    return sorted;
}

static bool top(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"ID", "sandboxID"},
                                            {"TEMPLATE", "alias"},
                                            {"NODE", "nodeID"},
                                            {"CPU %", "cpuPercent"},
                                            {"MEMORY (MiB)", "memoryUsedMB"},
                                            {"OF", "memoryMB"},
                                            {"DISK (MiB)", "diskUsedMB"},
                                            {0}};
    const char *sort = invocation_option(call, "sort") ?: "cpu";
    const char *key = text_equal(sort, "cpu")      ? "cpuPercent"
                      : text_equal(sort, "memory") ? "memoryUsedMB"
                      : text_equal(sort, "disk")   ? "diskUsedMB"
                                                   : NULL;
    if (!key)
        return error_set(err, ERROR_INVALID, "--sort takes cpu, memory or disk");
    for (;; task_sleep(TOP_INTERVAL_MS)) {
        struct winsize screen;
        bool live = !call->json && !invocation_option(call, "once") &&
                    ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 && screen.ws_row > 2;
        auto_json json_t *rows = heaviest(key, live ? screen.ws_row - 2u : SIZE_MAX, err);
        if (!rows)
            return false;
        if (live)
            fputs(CLEAR_SCREEN, stdout);
        output_table(call, rows, columns);
        if (!live || fflush(stdout) != 0)
            return true;
    }
}

static const struct command_option logs_options[] = {
    {"follow", NULL, "go on until the sandbox ends"},
    {"level", "LEVEL", "the least to show: debug, info, warn or error"},
    {0},
};

static const struct command_option top_options[] = {
    {"sort", "WHAT", "cpu (the default), memory or disk"},
    {"once", NULL, "print all and end, as when the output is no terminal"},
    {0},
};

const struct command watch_commands[] = {
    {"logs", "ID", "Print a sandbox's log; with --json, one object a line", logs, logs_options,
     "logs $id --follow"},
    {"top", "", "Show what running sandboxes use, the heaviest first", top, top_options,
     "top --sort memory"},
    {0},
};
