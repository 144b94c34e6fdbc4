#include <inttypes.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/tcp.h"
#include "common/loop/loop.h"
#include "common/loop/stream.h"
#include "cubectl/frame/output.h"
#include "cubectl/remote/commands.h"
#include "cubectl/sandbox/envd.h"

enum {
    PORTS_MAX = 64
};

struct forward {
    const struct envd *envd;
    int64_t port;
    int listener;
};

/* A failure ends only this connection: the server may yet start, or the sandbox resume. */
static void carry(int fd, void *context)
{
    const struct forward *forward = context;
    struct error err;
    auto_transport struct transport *local = transport_new(fd);
    auto_free char *target = xasprintf("/tunnel/%" PRId64, forward->port);
    auto_http_client struct http_client *remote = envd_upgrade(forward->envd, target, &err);
    if (remote) {
        transport_join(local, http_client_transport(remote), NULL);
        return;
    }
    fputs("cubectl: ", stderr);
    output_text(stderr, err.message, false);
    fputc('\n', stderr);
    /* A reset, so that the client does not take it for an empty reply. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

static bool listen_for(struct forward *forward, const char *host, const char *pair, json_t *rows,
                       struct error *err)
{
    const char *colon = strchr(pair, ':');
    auto_free char *first = xstrndup(pair, strcspn(pair, ":"));
    int64_t local;
    if (!text_to_int(first, 1, UINT16_MAX, &local) ||
        !text_to_int(colon ? colon + 1 : pair, 1, UINT16_MAX, &forward->port))
        return error_set(err, ERROR_INVALID, "\"%s\" is not PORT or LOCAL:PORT, from 1 to 65535",
                         pair);
    bool bare_ipv6 = strchr(host, ':') && *host != '[';
    auto_free char *address = xasprintf(bare_ipv6 ? "[%s]:%" PRId64 : "%s:%" PRId64, host, local);
    json_array_append_new(rows, json_pack("{so sI}", "listen", json_text(address), "port",
                                          (json_int_t)forward->port));
    return (forward->listener = tcp_listen(address, err)) >= 0;
}

bool remote_forward(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"LISTENING", "listen"}, {"SANDBOX PORT", "port"}, {0}};
    const char *host = invocation_option(call, "address");
    struct forward forwards[PORTS_MAX];
    size_t count = call->operand_count - 1;
    auto_envd struct envd envd = {0};
    auto_json json_t *rows = json_array();
    if (count > PORTS_MAX)
        return error_set(err, ERROR_INVALID, "it takes at most %d ports", PORTS_MAX);
    for (size_t i = 0; i < count; i++)
        if (!listen_for(&forwards[i], host ? host : "127.0.0.1", call->operands[i + 1], rows, err))
            return false;
    if (!envd_open(&envd, call->operands[0], NULL, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        forwards[i].envd = &envd;
        stream_serve(forwards[i].listener, carry, &forwards[i]);
    }
    output_table(call, rows, columns);
    fflush(stdout);
    loop_run();
    return true;
}
