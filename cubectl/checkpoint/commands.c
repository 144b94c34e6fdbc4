#include "cubectl/checkpoint/commands.h"

#include <ctype.h>

#include "common/base/text.h"
#include "cubectl/checkpoint/tree.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 300
};

/* Calls /sandboxes/ID/ACTION for the first operand, and releases `body`. */
static bool call_sandbox(const struct invocation *call, const char *method, const char *action,
                         json_t *body, json_t **reply, struct error *err)
{
    auto_json json_t *owned = body;
    auto_free char *path = client_path("/sandboxes/%s/%s", call->operands[0], action);
    return client_call(method, path, owned, reply, err);
}

static const char *second_operand(const struct invocation *call)
{
    return call->operand_count > 1 ? call->operands[1] : NULL;
}

static json_t *optional_text(const char *text)
{
    return text ? json_text(text) : NULL;
}

/* Says so when the backend kept less than was asked for. */
static void explain_saved(const struct invocation *call, const json_t *reply)
{
    const char *saved = json_get_text(reply, "savedState");
    if (text_equal(saved, "frozen"))
        fputs("cubectl: its memory could not be saved; the processes are frozen in place\n",
              stderr);
    else if (text_equal(saved, "files") && !invocation_option(call, "files-only"))
        fputs("cubectl: only files were saved, not processes\n", stderr);
}

static json_t *memory_option(const struct invocation *call)
{
    return json_pack("{sb}", "memory", !invocation_option(call, "files-only"));
}

static bool pause_sandbox(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/sandboxes/%s", call->operands[0]);
    auto_json json_t *sandbox = NULL;
    if (!call_sandbox(call, "POST", "pause", memory_option(call), NULL, err) ||
        !client_call("GET", path, NULL, &sandbox, err))
        return false;
    explain_saved(call, sandbox);
    if (call->json)
        output_json(sandbox);
    return true;
}

static bool resume(struct invocation *call, struct error *err)
{
    int64_t timeout = DEFAULT_TIMEOUT_SECONDS;
    auto_json json_t *sandbox = NULL;
    if (!invocation_int(call, "timeout", 1, INT32_MAX, &timeout, err) ||
        !call_sandbox(call, "POST", "connect", json_pack("{sI}", "timeout", (json_int_t)timeout),
                      &sandbox, err))
        return false;
    if (call->json)
        output_json(sandbox);
    return true;
}

static bool take_snapshot(struct invocation *call, struct error *err)
{
    json_t *body = memory_option(call);
    json_object_set_new(body, "name", optional_text(second_operand(call)));
    auto_json json_t *snapshot = NULL;
    if (!call_sandbox(call, "POST", "snapshots", body, &snapshot, err))
        return false;
    explain_saved(call, snapshot);
    output_field(call, snapshot, "id");
    return true;
}

static bool fork_sandbox(struct invocation *call, struct error *err)
{
    int64_t count = 1, timeout = DEFAULT_TIMEOUT_SECONDS;
    auto_json json_t *results = NULL;
    if (!invocation_int(call, "count", 1, INT32_MAX, &count, err) ||
        !invocation_int(call, "timeout", 1, INT32_MAX, &timeout, err) ||
        !call_sandbox(
            call, "POST", "fork",
            json_pack("{sI sI}", "count", (json_int_t)count, "timeout", (json_int_t)timeout),
            &results, err))
        return false;
    explain_saved(call, json_array_get(results, 0));
    if (call->json)
        output_json(results);
    size_t index, failed = 0;
    json_t *result;
    const char *cause = "";
    json_array_foreach (results, index, result) {
        json_t *child = json_object_get(result, "sandbox");
        if (!child && failed++ == 0)
            cause = json_get_text(json_object_get(result, "error"), "message");
        if (child && !call->json)
            output_field(call, child, "sandboxID");
    }
    return failed == 0 || error_set(err, ERROR_INTERNAL, "%zu of %jd did not start: %s", failed,
                                    (intmax_t)count, cause);
}

static bool roll_back(struct invocation *call, struct error *err)
{
    auto_json json_t *snapshot = NULL;
    if (!call_sandbox(call, "POST", "rollback",
                      json_pack("{so*}", "snapshotID", optional_text(second_operand(call))),
                      &snapshot, err))
        return false;
    output_field(call, snapshot, "id");
    return true;
}

static bool history(struct invocation *call, struct error *err)
{
    auto_json json_t *tree = NULL;
    if (!call_sandbox(call, "GET", "history", NULL, &tree, err))
        return false;
    if (call->json)
        output_json(tree);
    else
        tree_draw(stdout, tree);
    return true;
}

static bool diff(struct invocation *call, struct error *err)
{
    const char *snapshot = second_operand(call);
    auto_free char *path = client_path("/sandboxes/%s/diff?snapshotID=%s", call->operands[0],
                                       snapshot ? snapshot : "");
    auto_json json_t *changes = NULL;
    if (!client_call("GET", path, NULL, &changes, err))
        return false;
    if (call->json) {
        output_json(changes);
        return true;
    }
    size_t index;
    json_t *change;
    json_array_foreach (changes, index, change) {
        printf("%c ", toupper((unsigned char)json_get_text(change, "change")[0]));
        output_text(stdout, json_get_text(change, "path"), false);
        putchar('\n');
    }
    return true;
}

static bool list_snapshots(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"ID", "id"},
                                            {"SNAPSHOT", "snapshotID"},
                                            {"SANDBOX", "sandboxID"},
                                            {"KEPT", "savedState"},
                                            {"BYTES", "sizeBytes"},
                                            {"TAKEN", "createdAt"},
                                            {0}};
    auto_free char *path =
        client_path("/snapshots?sandboxID=%s", call->operand_count ? call->operands[0] : "");
    auto_json json_t *rows = NULL;
    if (!client_list(path, &rows, err))
        return false;
    output_table(call, rows, columns);
    return true;
}

static bool delete_snapshots(struct invocation *call, struct error *err)
{
    for (size_t i = 0; i < call->operand_count; i++) {
        auto_free char *path = client_path("/snapshots/%s", call->operands[i]);
        if (!client_call("DELETE", path, NULL, NULL, err))
            return false;
    }
    return true;
}

static const struct command_option save_options[] = {
    {"files-only", NULL, "keep the files and not the processes"},
    {0},
};

static const struct command_option resume_options[] = {
    {"timeout", "SECONDS", "how long it then lives (default 300)"},
    {0},
};

static const struct command_option fork_options[] = {
    {"count", "N", "how many copies (default 1)"},
    {"timeout", "SECONDS", "how long each lives (default 300)"},
    {0},
};

const struct command checkpoint_commands[] = {
    {"sandbox pause", "ID", "Stop a sandbox and keep its state", pause_sandbox, save_options,
     "sandbox pause $id"},
    {"sandbox resume", "ID", "Have a paused sandbox go on", resume, resume_options,
     "sandbox resume $id"},
    {"sandbox snapshot", "ID [NAME]", "Save a running sandbox and print the snapshot's id",
     take_snapshot, save_options, "sandbox snapshot $id before-upgrade"},
    {"sandbox fork", "ID", "Copy a running sandbox and print the copies' ids", fork_sandbox,
     fork_options, "sandbox fork $id --count 8"},
    {"sandbox rollback", "ID [SNAPSHOT]", "Put a sandbox back to a snapshot, by default its head",
     roll_back, NULL, "sandbox rollback $id before-upgrade"},
    {"sandbox history", "ID", "Draw the tree of a sandbox's snapshots", history, NULL,
     "sandbox history $id"},
    {"sandbox diff", "ID [SNAPSHOT]", "List the files Added, Modified or Removed since a snapshot",
     diff, NULL, "sandbox diff $id clean"},
    {"snapshot list", "[SANDBOX]", "List snapshots, or those of one sandbox", list_snapshots, NULL,
     "snapshot list"},
    {"snapshot delete", "SNAPSHOT…", "Delete snapshots", delete_snapshots, NULL,
     "snapshot delete clean"},
    {0},
};
