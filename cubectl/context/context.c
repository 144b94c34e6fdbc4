#include "cubectl/context/context.h"

#include <fcntl.h>
#include <sys/file.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "cubectl/cluster/local.h"
#include "cubectl/frame/output.h"

/* Stands for the cluster in $CUBE_HOME, and cannot be added or removed. */
#define LOCAL "local"

enum {
    FORMAT = 1,
    NAME_LENGTH_MAX = 64,
    KEY_FILE_MAX = 4096,
};

static char *folder_path(void)
{
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    return text_empty(config) ? xasprintf("%s/.config/cubicle", home ? home : "")
                              : xasprintf("%s/cubicle", config);
}

static char *file_path(void)
{
    auto_free char *folder = folder_path();
    return xasprintf("%s/contexts.json", folder);
}

static json_t *load(struct error *err)
{
    auto_free char *path = file_path();
    if (!file_exists(path))
        return json_pack("{si ss s{}}", "version", FORMAT, "current", LOCAL, "contexts");
    json_error_t cause;
    auto_json json_t *file = json_load_file(path, 0, &cause);
    if (!file)
        error_format(err, ERROR_CORRUPT, "%s, line %d: %s", path, cause.line, cause.text);
    else if (json_integer_value(json_object_get(file, "version")) != FORMAT ||
             !json_is_object(json_object_get(file, "contexts")))
        error_format(err, ERROR_CORRUPT, "%s is damaged, or from a later release", path);
    else
        return take_pointer(&file);
    return NULL;
}

static bool check_exists(const json_t *file, const char *name, struct error *err)
{
    return text_equal(name, LOCAL) || json_object_get(json_object_get(file, "contexts"), name) ||
           error_set(err, ERROR_NOT_FOUND, "there is no context named %s", name);
}

json_t *context_settings(struct error *err)
{
    static const char *const variables[] = {"E2B_API_URL", "E2B_API_KEY", "E2B_SANDBOX_URL",
                                            "SSL_CERT_FILE"};
    const char *name = getenv(CONTEXT_VARIABLE);
    if (text_empty(name) && !text_empty(getenv("E2B_API_URL"))) {
        json_t *settings = json_object();
        for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
            json_object_set_new(settings, variables[i], json_text(getenv(variables[i])));
        return settings;
    }
    auto_json json_t *file = load(err);
    name = text_empty(name) ? json_get_text(file, "current") : name;
    if (!file || !check_exists(file, name, err))
        return NULL;
    return text_equal(name, LOCAL)
               ? local_environment(err)
               : json_incref(json_object_get(json_object_get(file, "contexts"), name));
}

typedef bool context_edit(json_t *file, const struct invocation *call, struct error *err);

static bool change(context_edit *edit, const struct invocation *call, struct error *err)
{
    auto_free char *folder = folder_path();
    auto_free char *path = file_path();
    if (!folder_make(folder, 0700, err))
        return false;
    auto_close int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_from_errno(err, "lock %s", folder);
    auto_json json_t *file = load(err);
    if (!file || !edit(file, call, err))
        return false;
    auto_free char *text = json_dumps(file, JSON_INDENT(2));
    return file_replace(path, text, strlen(text), 0600, err);
}

static bool set_url(json_t *context, const char *variable, const char *url, struct error *err)
{
    if (!url)
        return true;
    if (!text_after(url, "https://") && !text_after(url, "http://"))
        return error_set(err, ERROR_INVALID, "\"%s\" does not start with https:// or http://", url);
    auto_free char *bare = xstrndup(url, strlen(url) - text_ends_with(url, "/"));
    json_object_set_new(context, variable, json_text(bare));
    return true;
}

/* A key on the command line would be in the shell's history and in ps. */
static bool set_key(json_t *context, const char *path, struct error *err)
{
    auto_free char *text = file_read(path ? path : "/dev/stdin", KEY_FILE_MAX, NULL, err);
    const char *key = text ? text_trim(text) : NULL;
    if (!key)
        return false;
    if (!text_is_name(key, KEY_FILE_MAX))
        return error_set(err, ERROR_INVALID, "%s holds no API key", path ? path : "standard input");
    json_object_set_new(context, "E2B_API_KEY", json_text(key));
    return true;
}

static bool set_authority(json_t *context, const char *path, struct error *err)
{
    auto_free char *whole = path ? realpath(path, NULL) : NULL;
    if (path && !whole)
        return error_from_errno(err, "find %s", path);
    if (whole)
        json_object_set_new(context, "SSL_CERT_FILE", json_text(whole));
    return true;
}

static bool edit_add(json_t *file, const struct invocation *call, struct error *err)
{
    const char *name = call->operands[0];
    if (!text_is_name(name, NAME_LENGTH_MAX) || text_equal(name, LOCAL))
        return error_set(
            err, ERROR_INVALID,
            "a context's name is 1 to %d letters, digits, '-', '_' and '.', and not " LOCAL,
            NAME_LENGTH_MAX);
    json_t *context = json_object();
    json_object_set_new(json_object_get(file, "contexts"), name, context);
    return set_url(context, "E2B_API_URL", call->operands[1], err) &&
           set_url(context, "E2B_SANDBOX_URL", invocation_option(call, "sandbox-url"), err) &&
           set_authority(context, invocation_option(call, "ca"), err) &&
           set_key(context, invocation_option(call, "key-file"), err);
}

static bool edit_use(json_t *file, const struct invocation *call, struct error *err)
{
    return check_exists(file, call->operands[0], err) &&
           json_object_set_new(file, "current", json_text(call->operands[0])) == 0;
}

static bool edit_remove(json_t *file, const struct invocation *call, struct error *err)
{
    const char *name = call->operands[0];
    if (json_object_del(json_object_get(file, "contexts"), name) < 0)
        return error_set(err, ERROR_NOT_FOUND, "no context named %s was added", name);
    if (text_equal(name, json_get_text(file, "current")))
        json_object_set_new(file, "current", json_string(LOCAL));
    return true;
}

static bool add(struct invocation *call, struct error *err)
{
    return change(edit_add, call, err);
}

static bool use(struct invocation *call, struct error *err)
{
    if (!text_empty(getenv("E2B_API_URL")))
        fputs("cubectl: E2B_API_URL is set in this shell, and comes first\n", stderr);
    return change(edit_use, call, err);
}

static bool remove_one(struct invocation *call, struct error *err)
{
    return change(edit_remove, call, err);
}

static bool list(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {
        {"CONTEXT", "name"}, {"CURRENT", "current"}, {"API", "url"}, {0}};
    auto_json json_t *file = load(err);
    if (!file)
        return false;
    const char *current = json_get_text(file, "current"), *name;
    auto_json json_t *rows =
        json_pack("[{ss sb}]", "name", LOCAL, "current", text_equal(current, LOCAL));
    const json_t *context;
    json_object_foreach (json_object_get(file, "contexts"), name, context)
        json_array_append_new(rows, json_pack("{ss sb ss}", "name", name, "current",
                                              text_equal(current, name), "url",
                                              json_get_text(context, "E2B_API_URL")));
    output_table(call, rows, columns);
    return true;
}

static const struct command_option add_options[] = {
    {"key-file", "PATH", "holds the API key (default: standard input)"},
    {"ca", "PATH", "the authority to trust (default: the system's)"},
    {"sandbox-url", "URL", "the proxy, where sandboxes' own names do not resolve"},
    {0},
};

const struct command context_commands[] = {
    {"context add", "NAME URL", "Remember a cluster and a key for it", add, add_options,
     "context add prod https://sandbox.example.com:8472 --key-file prod.key"},
    {"context use", "NAME", "Call that cluster from now on, or this machine's: " LOCAL, use, NULL,
     "context use prod"},
    {"context list", "", "List the clusters that are remembered", list, NULL, "context list"},
    {"context remove", "NAME", "Forget a cluster and its key", remove_one, NULL,
     "context remove prod"},
    {0},
};
