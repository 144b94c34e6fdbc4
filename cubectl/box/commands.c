#include "cubectl/box/commands.h"

#include "common/base/clock.h"
#include "cubectl/box/run.h"
#include "cubectl/frame/output.h"
#include "cubectl/library/cubicle.h"

static void add_row(const struct cubicle_box *box, void *rows)
{
    char created[CLOCK_TEXT_SIZE];
    const char *state = box->running ? "running" : *box->backend ? "stopped" : "damaged";
    json_array_append_new(
        rows, json_pack("{ss so so ss ss}", "name", box->name, "source", json_text(box->source),
                        "backend", json_text(box->backend), "state", state, "createdAt",
                        *box->backend ? clock_format(box->created_ms, created) : ""));
}

static int list_with(struct cubicle *handle, struct invocation *call)
{
    static const struct column columns[] = {{"NAME", "name"},         {"SOURCE", "source"},
                                            {"BACKEND", "backend"},   {"STATE", "state"},
                                            {"CREATED", "createdAt"}, {0}};
    auto_json json_t *rows = json_array();
    int result = cubicle_box_list(handle, add_row, rows);
    if (result == 0)
        output_table(call, rows, columns);
    return result;
}

static int copy_with(struct cubicle *handle, struct invocation *call)
{
    return cubicle_box_copy(handle, call->operands[0], call->operands[1]);
}

static int remove_with(struct cubicle *handle, struct invocation *call)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < call->operand_count; i++)
        result = cubicle_box_remove(handle, call->operands[i]);
    return result;
}

static int prune_with(struct cubicle *handle, struct invocation *call)
{
    (void)call;
    return cubicle_prune(handle);
}

static bool with_handle(int (*work)(struct cubicle *, struct invocation *), struct invocation *call,
                        struct error *err)
{
    struct cubicle *handle = cubicle_new();
    if (!handle)
        return error_from_errno(err, "reach the boxes");
    bool done =
        work(handle, call) == 0 || error_set(err, ERROR_INTERNAL, "%s", cubicle_error(handle));
    cubicle_free(handle);
    return done;
}

static bool list(struct invocation *call, struct error *err)
{
    return with_handle(list_with, call, err);
}

static bool copy(struct invocation *call, struct error *err)
{
    return with_handle(copy_with, call, err);
}

static bool destroy(struct invocation *call, struct error *err)
{
    return with_handle(remove_with, call, err);
}

static bool prune(struct invocation *call, struct error *err)
{
    return with_handle(prune_with, call, err);
}

static const struct command_option run_options[] = {
    {"template", "NAME", "a built-in template (default base)"},
    {"image", "IMAGE", "an image in a registry, or the path of an OCI or `docker save` archive"},
    {"pull", NULL, "fetch the image again"},
    {"box", "NAME", "keep the files in this box, which is made if it is new"},
    {"backend", "KIND", "microvm or container (default: microvm if you can use KVM)"},
    {"mount", "FOLDER:PATH[:rw]", "show a folder inside, read-only unless :rw; repeatable"},
    {"env", "NAME[=VALUE]", "set a variable, or pass on yours; repeatable"},
    {"user", "USER", "run as this user of the sandbox"},
    {"workdir", "PATH", "run in this folder"},
    {"cpus", "COUNT", "limit the processors"},
    {"memory", "MIB", "limit the memory"},
    {"disk", "MIB", "limit what it can write"},
    {"processes", "COUNT", "limit a container's processes and threads"},
    {"timeout", "SECONDS", "end it after this long, with status 124"},
    {"publish", "[HOST-PORT:]PORT", "reach a port from 127.0.0.1; repeatable"},
    {"allow", "DOMAIN", "let it reach a domain, *.domain, address or range; repeatable"},
    {"internet", NULL, "let it reach every public address"},
    {"secret", "NAME@DOMAIN", "a placeholder for your $NAME, filled in on the way to DOMAIN"},
    {"quiet", NULL, "do not say what kind of sandbox it is"},
    {0},
};

const struct command box_commands[] = {
    {"run", "-- CMD…", "Run a command in a sandbox of its own, with no cluster and no root",
     run_in_sandbox, run_options, "run --mount .:/src --allow pypi.org -- python3 /src/job.py"},
    {"box list", "", "List the boxes that `run --box` has made", list, NULL, "box list"},
    {"box copy", "NAME NEW-NAME", "Copy a box", copy, NULL, "box copy work experiment"},
    {"box remove", "NAME…", "Remove boxes with their files", destroy, NULL,
     "box remove experiment"},
    {"box prune", "", "Remove the images of `run` that no box needs", prune, NULL, "box prune"},
    {0},
};
