#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/stream.h"
#include "cubectl/frame/output.h"
#include "cubectl/remote/commands.h"
#include "cubectl/remote/credential.h"
#include "cubectl/sandbox/console.h"

enum {
    DEFAULT_SECONDS = 3600,
    SECONDS_MAX = 24 * 3600,
    /* For this long after its end, using a credential says that it has expired. */
    KEPT_SECONDS = 7 * 24 * 3600,
    PIECE_SIZE = 64 << 10,
};

/* The folder of all credentials, made if it is missing. Absolute and on the heap, or NULL. */
static char *parent_folder(const struct invocation *call, struct error *err)
{
    const char *given = invocation_option(call, "dir"), *home = getenv("HOME");
    if (!given && text_empty(home)) {
        error_format(err, ERROR_INVALID, "HOME is not set; give --dir");
        return NULL;
    }
    auto_free char *path = given ? xstrdup(given) : xasprintf("%s/.ssh/cubicle", home);
    if (!folder_make(path, 0700, err))
        return NULL;
    char *real = realpath(path, NULL);
    if (!real)
        error_format_errno(err, "find %s", path);
    return real;
}

bool remote_ssh_config(struct invocation *call, struct error *err)
{
    const char *name = invocation_option(call, "name");
    int64_t seconds = DEFAULT_SECONDS;
    auto_envd struct envd envd = {0};
    auto_json json_t *server = NULL;
    if (!name)
        name = call->operands[0];
    if (!text_is_name(name, CREDENTIAL_NAME_MAX))
        return error_set(err, ERROR_INVALID, "'%s' is not up to %d letters, digits, -, _ and .",
                         name, CREDENTIAL_NAME_MAX);
    if (!invocation_int(call, "ttl", 1, SECONDS_MAX, &seconds, err) ||
        !envd_open(&envd, call->operands[0], invocation_option(call, "user"), err) ||
        !envd_call(&envd, "/ssh/check", NULL, &server, err))
        return false;
    auto_free char *parent = parent_folder(call, err);
    if (!parent)
        return false;

    int64_t now = clock_wall_ms() / 1000;
    auto_free char *folder = xasprintf("%s/%s", parent, name);
    struct credential credential = {folder, name, json_get_text(server, "user"), now + seconds};
    auto_free char *entry = credential_issue(&credential, &envd, err);
    if (!entry)
        return false;
    credential_sweep(parent, now - KEPT_SECONDS);
    char expiry[CLOCK_TEXT_SIZE];
    clock_format(credential.expires_at * 1000, expiry);
    auto_json json_t *result = json_pack("{ss ss so ss}", "host", name, "user", credential.user,
                                         "folder", json_text(folder), "expiresAt", expiry);
    if (call->json)
        output_json(result);
    else
        printf("# Admits new connections until %s. Run cubectl ssh-config again to renew.\n%s",
               expiry, entry);
    return true;
}

struct carriage {
    struct transport *input, *remote;
};

static void send_input(void *argument)
{
    const struct carriage *carriage = argument;
    auto_free char *piece = xmalloc(PIECE_SIZE);
    ssize_t count;
    while ((count = transport_read(carriage->input, piece, PIECE_SIZE, TASK_FOREVER, NULL)) > 0 &&
           transport_write(carriage->remote, piece, (size_t)count, TASK_FOREVER, NULL))
        ;
    if (count == 0)
        carriage->remote->ops->end_writing(carriage->remote);
}

/* Unlike transport_join it ends with the server, which is how ssh learns of that. */
static void carry(void *argument)
{
    const struct carriage *carriage = argument;
    struct task_group sender = {0};
    task_group_start(&sender, send_input, argument);
    auto_free char *piece = xmalloc(PIECE_SIZE);
    ssize_t count;
    while ((count = transport_read(carriage->remote, piece, PIECE_SIZE, TASK_FOREVER, NULL)) > 0 &&
           stream_write(STDOUT_FILENO, piece, (size_t)count, TASK_FOREVER, NULL))
        ;
    transport_abort(carriage->input);
    transport_abort(carriage->remote);
    task_group_wait(&sender);
}

bool remote_ssh_proxy(struct invocation *call, struct error *err)
{
    auto_json json_t *ticket = credential_ticket(call->operands[0], err);
    if (!ticket)
        return error_prefix(err, "no credential; run cubectl ssh-config");
    auto_envd struct envd envd = {
        .id = xstrdup(json_get_text(ticket, "sandboxID")),
        .url = xstrdup(json_get_text(ticket, "url")),
        .token = xstrdup(""),
        .authority = xstrdup(json_get_text(ticket, "authority")),
    };
    auto_http_client struct http_client *client =
        envd_upgrade(&envd, json_get_text(ticket, "target"), err);
    char expiry[CLOCK_TEXT_SIZE];
    clock_format(json_integer_value(json_object_get(ticket, "expiresAt")) * 1000, expiry);
    if (!client && err->code == ERROR_UNAUTHENTICATED)
        return error_set(err, err->code,
                         "the server refused the credential, whose expiry is %s; renew it with "
                         "cubectl ssh-config %s",
                         expiry, envd.id);
    auto_transport struct transport *input = client ? console_input(err) : NULL;
    if (input)
        task_run(carry, &(struct carriage){input, http_client_transport(client)});
    return input != NULL;
}
