#include "cubectl/volume/commands.h"

#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

static bool create(struct invocation *call, struct error *err)
{
    int64_t size = 0;
    if (!invocation_int(call, "size", 1, INT32_MAX, &size, err))
        return false;
    auto_json json_t *volume = NULL;
    auto_json json_t *request = json_pack("{so so*}", "name", json_text(call->operands[0]),
                                          "sizeMB", size ? json_integer(size) : NULL);
    if (!client_call("POST", "/volumes", request, &volume, err))
        return false;
    output_field(call, volume, "volumeID");
    return true;
}

static bool list(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"NAME", "name"},
                                            {"ID", "volumeID"},
                                            {"SIZE (MiB)", "sizeMB"},
                                            {"CREATED", "createdAt"},
                                            {0}};
    auto_json json_t *rows = NULL;
    if (!client_list("/volumes", &rows, err))
        return false;
    output_table(call, rows, columns);
    return true;
}

static bool destroy(struct invocation *call, struct error *err)
{
    auto_json json_t *rows = NULL;
    if (!client_list("/volumes", &rows, err))
        return false;
    const char *id = call->operands[0];
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (text_equal(json_get_text(json_array_get(rows, i), "name"), call->operands[0]))
            id = json_get_text(json_array_get(rows, i), "volumeID");
    auto_free char *path = client_path("/volumes/%s", id);
    return client_call("DELETE", path, NULL, NULL, err);
}

static const struct command_option create_options[] = {
    {"size", "MIB", "the most that it can hold (default 10240)"},
    {0},
};

const struct command volume_commands[] = {
    {"volume create", "NAME", "Make a volume and print its id", create, create_options,
     "volume create datasets --size 2048"},
    {"volume list", "", "List the team's volumes", list, NULL, "volume list"},
    {"volume delete", "NAME", "Delete a volume, by name or id, with its files", destroy, NULL,
     "volume delete data"},
    {0},
};
