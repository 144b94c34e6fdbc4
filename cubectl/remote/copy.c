#include <libgen.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/layer/tar_tree.h"
#include "cubectl/frame/client.h"
#include "cubectl/remote/commands.h"
#include "cubectl/remote/extract.h"
#include "cubectl/sandbox/envd.h"

/* What follows "ID:", or NULL for a path of ours. As with scp, "./a:b" is one of those. */
static const char *remote_path(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length > 0 && operand[length] == ':' ? operand + length + 1 : NULL;
}

/* The name that a copy takes in a folder, on the heap. It is "." for a path that ends in no name,
 * whose content is copied. */
static char *last_name(const char *path, bool remote)
{
    auto_free char *copy = xstrdup(path);
    const char *name = basename(copy);
    bool home = remote && (text_equal(path, "~") || text_equal(path, "~/"));
    return xstrdup(home || text_equal(name, "/") || text_equal(name, "..") ? "." : name);
}

static ssize_t read_piece(void *client, void *data, size_t size, struct error *err)
{
    return http_client_read(client, data, size, err);
}

static bool download(const struct envd *envd, const char *from, const char *to, struct error *err)
{
    /* The name is ours alone: the sandbox has no say in where its files land. */
    auto_free char *name = last_name(from, true);
    auto_free char *real = realpath(to, NULL);
    struct stat status;
    bool into = real && stat(real, &status) == 0 && S_ISDIR(status.st_mode);
    if (!into && text_ends_with(to, "/"))
        return error_set(err, ERROR_INVALID, "%s is not a folder", to);
    auto_free char *target =
        into && !text_equal(name, ".") ? xasprintf("%s/%s", real, name) : xstrdup(real ? real : to);
    auto_free char *url = client_path("/archive?path=%s", from);
    auto_http_client struct http_client *client = envd_begin(envd, "GET", url, NULL, 0, err);
    if (!client || !http_client_end(client, err) || !envd_accepted(envd, client, err) ||
        !extract_archive(read_piece, client, target, err))
        return false;
    /* An archive that stops between two members looks whole. */
    auto_free char *rest = http_client_read_all(client, MIB, NULL, err);
    return rest || error_prefix(err, "the copy was cut short");
}

static bool is_folder(struct envd *envd, const char *path, bool *folder, struct error *err)
{
    auto_json json_t *request = json_pack("{so}", "path", json_text(path)), *reply = NULL;
    bool found = envd_call(envd, "/filesystem.Filesystem/Stat", request, &reply, err);
    *folder =
        text_equal(json_get_text(json_object_get(reply, "entry"), "type"), "FILE_TYPE_DIRECTORY");
    return found || err->code == ERROR_NOT_FOUND;
}

struct sending {
    struct http_client *client;
    bool refused;
};

static bool write_piece(const void *data, size_t size, void *context, struct error *err)
{
    struct sending *sending = context;
    sending->refused = !http_client_write(sending->client, data, size, err);
    return !sending->refused;
}

static bool upload(struct envd *envd, const char *from, const char *to, struct error *err)
{
    auto_free char *real = realpath(from, NULL);
    bool into = text_ends_with(to, "/");
    if (!real)
        return error_from_errno(err, "read %s", from);
    if (!into && !is_folder(envd, to, &into, err))
        return false;
    auto_free char *name = last_name(into ? from : to, false);
    auto_free char *parent = xstrdup(to);
    auto_free char *url = client_path("/archive?path=%s", into ? to : dirname(parent));
    auto_http_client struct http_client *client =
        envd_begin(envd, "POST", url, "application/x-tar", HTTP_LENGTH_UNKNOWN, err);
    if (!client)
        return false;
    struct sending sending = {.client = client};
    if (tar_write_tree(real, name, write_piece, &sending, err)) {
        http_client_end(client, NULL);
        return envd_accepted(envd, client, err);
    }
    /* A sandbox that stopped reading has said why. */
    if (sending.refused)
        envd_accepted(envd, client, err);
    return false;
}

bool remote_copy(struct invocation *call, struct error *err)
{
    const char *from = call->operands[0], *to = call->operands[1];
    const char *remote_from = remote_path(from), *remote_to = remote_path(to);
    if (!remote_from == !remote_to || !*from || !*to)
        return error_set(err, ERROR_INVALID,
                         "one of the two must be ID:PATH, and the other a path on this machine");
    const char *remote = remote_from ? from : to;
    auto_free char *id = xstrndup(remote, strcspn(remote, ":"));
    auto_envd struct envd envd = {0};
    return envd_open(&envd, id, invocation_option(call, "user"), err) &&
           (remote_from ? download(&envd, remote_from, to, err)
                        : upload(&envd, from, remote_to, err));
}
