#include "cubectl/template/commands.h"

#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"
#include "cubectl/template/build.h"

/* Tables show text, so a row gets `key`: the strings of its array `list`, with spaces between. */
static void add_joined(json_t *rows, const char *list, const char *key)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *items = json_object_get(row, list);
        json_object_set_new(row, key, json_string(""));
        for (size_t j = 0; j < json_array_size(items); j++)
            json_object_set_new(row, key,
                                json_sprintf("%s%s%s", json_get_text(row, key), j ? " " : "",
                                             json_string_value(json_array_get(items, j))));
    }
}

static bool show(const struct invocation *call, const char *path, const char *list,
                 const struct column *columns, struct error *err)
{
    auto_json json_t *rows = NULL;
    if (!client_list(path, &rows, err))
        return false;
    if (!call->json)
        add_joined(rows, list, "joined");
    output_table(call, rows, columns);
    return true;
}

static bool list(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"NAME", "joined"},           {"ID", "templateID"},
                                            {"STATUS", "buildStatus"},    {"CPUS", "cpuCount"},
                                            {"MEMORY (MiB)", "memoryMB"}, {"PUBLIC", "public"},
                                            {"UPDATED", "updatedAt"},     {0}};
    return show(call, "/v2/templates", "aliases", columns, err);
}

static bool list_builds(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"BUILD", "buildID"},
                                            {"STATUS", "status"},
                                            {"TAGS", "joined"},
                                            {"CREATED", "createdAt"},
                                            {0}};
    auto_free char *path = client_path("/templates/%s/builds", call->operands[0]);
    return show(call, path, "tags", columns, err);
}

static bool change_tags(const struct invocation *call, const char *method, const char *subject,
                        struct error *err)
{
    json_t *tags = json_array();
    for (size_t i = 1; i < call->operand_count; i++)
        json_array_append_new(tags, json_text(call->operands[i]));
    auto_json json_t *body =
        json_pack("{so so}", subject, json_text(call->operands[0]), "tags", tags);
    return client_call(method, "/templates/tags", body, NULL, err);
}

static bool tag(struct invocation *call, struct error *err)
{
    return change_tags(call, "POST", "target", err);
}

static bool untag(struct invocation *call, struct error *err)
{
    return change_tags(call, "DELETE", "name", err);
}

static bool publish(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/v2/templates/%s", call->operands[0]);
    auto_json json_t *body = json_pack("{sb}", "public", !invocation_option(call, "undo"));
    return client_call("PATCH", path, body, NULL, err);
}

static bool delete_template(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/templates/%s", call->operands[0]);
    return client_call("DELETE", path, NULL, NULL, err);
}

static const struct command_option publish_options[] = {
    {"undo", NULL, "make it private again"},
    {0},
};

const struct command template_commands[] = {
    {"template build", "NAME [FOLDER]", "Build a template from a Dockerfile or an image",
     build_command, build_options, "template build web . --start 'npm start'"},
    {"template list", "", "List the team's templates and the built-ins", list, NULL,
     "template list"},
    {"template builds", "NAME", "List a template's builds and their tags", list_builds, NULL,
     "template builds web"},
    {"template tag", "NAME TAG…", "Give a build more tags", tag, NULL,
     "template tag web:v2 default"},
    {"template untag", "NAME TAG…", "Remove tags", untag, NULL, "template untag web v1"},
    {"template publish", "NAME", "Let other teams use it, as TEAM/NAME", publish, publish_options,
     "template publish web"},
    {"template delete", "NAME", "Delete a template; its sandboxes go on", delete_template, NULL,
     "template delete web"},
    {0},
};
