#include "cubectl/team/ledger.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

enum {
    ENTRIES_DEFAULT = 100,
    ENTRIES_MAX = 1000,
};

/* Adds NAME=VALUE to the query of a heap path, unless the value is NULL. */
static void add_parameter(char **path, const char *name, const char *value)
{
    if (!value)
        return;
    auto_free char *before = *path, *pair = client_path("%s=%s", name, value);
    *path = xasprintf("%s%c%s", before, strchr(before, '?') ? '&' : '?', pair);
}

/* A date stands for its first moment in UTC. */
static void add_time(char **path, const struct invocation *call, const char *name)
{
    const char *time = invocation_option(call, name);
    bool is_date = time && strlen(time) == strlen("2026-01-02");
    auto_free char *midnight = is_date ? xasprintf("%sT00:00:00Z", time) : NULL;
    add_parameter(path, name, is_date ? midnight : time);
}

static void round_amounts(json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *value;
        const char *name;
        json_object_foreach (row, name, value) {
            if (json_is_real(value))
                json_object_set_new(row, name, json_sprintf("%.1f", json_real_value(value)));
        }
    }
}

static bool show_usage(struct invocation *call, struct error *err)
{
    const char *team = call->operand_count ? call->operands[0] : NULL;
    const char *step = invocation_option(call, "step");
    if (step && !team)
        return error_set(err, ERROR_INVALID, "--step needs a team");
    auto_free char *path = team ? client_path("/teams/%s/usage", team) : xstrdup("/usage");
    add_time(&path, call, "start");
    add_time(&path, call, "end");
    add_parameter(&path, "step", step);
    auto_json json_t *reply = NULL;
    if (!client_call("GET", path, NULL, &reply, err))
        return false;
    if (call->json) {
        output_json(reply);
        return true;
    }
    const struct column columns[] = {team ? (struct column){"FROM", "start"}
                                          : (struct column){"TEAM", "teamID"},
                                     {"CPU-SECONDS", "cpuSeconds"},
                                     {"GIB-SECONDS", "gibSeconds"},
                                     {"SANDBOX-SECONDS", "sandboxSeconds"},
                                     {0}};
    json_t *rows = team ? json_object_get(reply, "steps") : reply;
    if (team) {
        json_t *total = json_copy(reply);
        json_object_del(total, "steps");
        json_object_set_new(total, "start", json_string("total"));
        json_array_append_new(rows, total);
    }
    round_amounts(rows);
    output_table(call, rows, columns);
    return true;
}

static bool show_audit(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"TIME", "time"},
                                            {"TEAM", "teamID"},
                                            {"KEY", "keyID"},
                                            {"NAME", "keyName"},
                                            {"FROM", "address"},
                                            {"METHOD", "method"},
                                            {"PATH", "path"},
                                            {"STATUS", "status"},
                                            {"OBJECT", "object"},
                                            {"MESSAGE", "message"},
                                            {0}};
    bool all = invocation_option(call, "all");
    int64_t limit = all ? ENTRIES_MAX : ENTRIES_DEFAULT;
    if (!invocation_int(call, "limit", 1, ENTRIES_MAX, &limit, err))
        return false;
    auto_free char *path = xasprintf("/audit?limit=%d", (int)limit);
    add_parameter(&path, "teamID", invocation_option(call, "team"));
    add_parameter(&path, "outcome", invocation_option(call, "outcome"));
    auto_json json_t *rows = NULL;
    if (!(all ? client_list(path, &rows, err) : client_call("GET", path, NULL, &rows, err)))
        return false;
    output_table(call, rows, columns);
    return true;
}

static const struct command_option usage_options[] = {
    {"start", "TIME", "a date or an RFC 3339 time (default: 30 days before the end)"},
    {"end", "TIME", "the same (default: now)"},
    {"step", "STEP", "for one team: hour or day (the default)"},
    {0},
};

static const struct command_option audit_options[] = {
    {"team", "NAME", "whose (default: your own team's, or every team's for an operator)"},
    {"outcome", "KIND", "only what was done, or only what was refused"},
    {"limit", "N", "how many of the newest (default 100)"},
    {"all", NULL, "every entry that is kept"},
    {0},
};

const struct command ledger_commands[] = {
    {"usage", "[TEAM]", "Show CPU-seconds and GiB-seconds, by team or over time", show_usage,
     usage_options, "usage --start 2026-11-01 --end 2026-12-01"},
    {"audit", "", "Show who changed what, and what was refused", show_audit, audit_options,
     "audit --team research --outcome refused"},
    {0},
};
