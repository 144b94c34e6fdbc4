#include "nodelet/network/secrets.h"

#include "common/base/alloc.h"
#include "common/cluster/member.h"
#include "common/rpc/server.h"
#include "proto/secret.pb-c.h"

static bool serve_reveal(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    (void)context;
    auto_message Cube__SecretValues *values = NULL;
    return rpc_call(member_scheduler(), &cube__secrets__descriptor, "Reveal", request, &values,
                    &(struct rpc_options){.read_only = true}, err) &&
           rpc_reply(call, values);
}

bool secrets_serve(struct error *err)
{
    static const struct rpc_method method = {"Reveal", serve_reveal};
    static struct rpc_server *server;
    if (!cluster_is_joined())
        return true;
    server = rpc_server_new();
    rpc_server_add(server, &cube__secrets__descriptor, &method, 1, NULL);
    auto_free char *url = rpc_local_url("secrets");
    return rpc_server_listen(server, url, err);
}
