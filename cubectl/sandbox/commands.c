#include "cubectl/sandbox/commands.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"
#include "cubectl/sandbox/exec.h"
#include "cubectl/template/first_use.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 300
};

/* Sets object[key] to the KEY=VALUE pairs of a repeated option. */
static bool add_pairs(json_t *object, const char *key, const struct invocation *call,
                      const char *option, struct error *err)
{
    auto_json json_t *pairs = json_object();
    if (!invocation_pairs(call, option, pairs, err))
        return false;
    json_object_set(object, key, pairs);
    return true;
}

static bool create(struct invocation *call, struct error *err)
{
    int64_t timeout = DEFAULT_TIMEOUT_SECONDS;
    if (!invocation_int(call, "timeout", 1, INT32_MAX, &timeout, err))
        return false;
    auto_json json_t *sandbox = NULL;
    auto_json json_t *request = json_pack(
        "{so sI so* s[]}", "templateID",
        json_text(call->operand_count ? call->operands[0] : "base"), "timeout", (json_int_t)timeout,
        "backend", json_string(invocation_option(call, "backend")), "cpuFeatures");
    const char *feature;
    for (size_t i = 0; (feature = invocation_option_at(call, "cpu-feature", i)); i++)
        json_array_append_new(json_object_get(request, "cpuFeatures"), json_text(feature));
    if (!add_pairs(request, "envVars", call, "env", err) ||
        !add_pairs(request, "nodeLabels", call, "node-label", err) ||
        !add_pairs(request, "metadata", call, "metadata", err) ||
        !first_use_post("/v2/sandboxes", request, &sandbox, err))
        return false;
    output_field(call, sandbox, "sandboxID");
    return true;
}

static bool list(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {
        {"ID", "sandboxID"},      {"TEMPLATE", "alias"}, {"STATE", "state"},
        {"BACKEND", "backend"},   {"CPUS", "cpuCount"},  {"MEMORY (MiB)", "memoryMB"},
        {"STARTED", "startedAt"}, {"ENDS", "endAt"},     {0}};
    auto_json json_t *rows = NULL;
    if (!client_list("/v2/sandboxes", &rows, err))
        return false;
    output_table(call, rows, columns);
    return true;
}

static bool show(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/sandboxes/%s", call->operands[0]);
    auto_json json_t *sandbox = NULL;
    if (!client_call("GET", path, NULL, &sandbox, err))
        return false;
    output_json(sandbox);
    return true;
}

static bool set_timeout(struct invocation *call, struct error *err)
{
    int64_t seconds;
    if (!text_to_int(call->operands[1], 0, INT32_MAX, &seconds))
        return error_set(err, ERROR_INVALID, "\"%s\" is not a number of seconds",
                         call->operands[1]);
    auto_free char *path = client_path("/sandboxes/%s/timeout", call->operands[0]);
    auto_json json_t *request = json_pack("{sI}", "timeout", (json_int_t)seconds);
    return client_call("POST", path, request, NULL, err);
}

static bool exec(struct invocation *call, struct error *err)
{
    auto_json json_t *process =
        json_pack("{so*}", "cwd", json_string(invocation_option(call, "cwd")));
    return exec_set_command(process, call->operands + 1, call->operand_count - 1, err) &&
           add_pairs(process, "envs", call, "env", err) &&
           exec_in_sandbox(call->operands[0], process, invocation_option(call, "user"),
                           &call->exit_status, err);
}

static bool kill_each(struct invocation *call, struct error *err)
{
    bool killed = true;
    for (size_t i = 0; i < call->operand_count; i++) {
        auto_free char *path = client_path("/sandboxes/%s", call->operands[i]);
        killed &= client_call("DELETE", path, NULL, NULL, killed ? err : NULL);
    }
    return killed;
}

static const struct command_option create_options[] = {
    {"timeout", "SECONDS", "how long it lives (default 300)"},
    {"env", "KEY=VALUE", "a variable for every command; may be repeated"},
    {"metadata", "KEY=VALUE", "a label to find it by; may be repeated"},
    {"backend", "NAME", "the isolation that it requires: microvm, gvisor or container"},
    {"node-label", "KEY=VALUE", "a label that its node must have; may be repeated"},
    {"cpu-feature", "NAME", "what its node's CPU must have, such as avx512f; may be repeated"},
    {0},
};

static const struct command_option exec_options[] = {
    {"user", "NAME", "whom to run as (default: the template's user)"},
    {"cwd", "FOLDER", "where to run"},
    {"env", "KEY=VALUE", "a variable; may be repeated"},
    {0},
};

const struct command sandbox_commands[] = {
    {"sandbox create", "[TEMPLATE]", "Make a sandbox and print its id", create, create_options,
     "sandbox create base --timeout 3600"},
    {"sandbox list", "", "List running and paused sandboxes", list, NULL, "sandbox list --json"},
    {"sandbox show", "ID", "Describe a sandbox, in JSON", show, NULL, "sandbox show $id"},
    {"sandbox timeout", "ID SECONDS", "Set how much longer a sandbox lives", set_timeout, NULL,
     "sandbox timeout $id 3600"},
    {"sandbox exec", "ID -- CMD…", "Run a command, and pass on its output and exit status", exec,
     exec_options, "sandbox exec $id -- sh -c 'uname -a'"},
    {"sandbox kill", "ID…", "End sandboxes", kill_each, NULL, "sandbox kill $id"},
    {0},
};
