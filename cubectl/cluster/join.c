#include "cubectl/cluster/join.h"

#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/link.h"
#include "common/cluster/member.h"
#include "common/cluster/token.h"
#include "common/cluster/wire.h"
#include "common/config/config.h"
#include "common/config/paths.h"
#include "common/http/tcp.h"
#include "common/rpc/reply.h"
#include "cubectl/cluster/service.h"
#include "proto/cluster.pb-c.h"

enum {
    ROLE_COUNT = 3,
    TIMEOUT_MS = 15000,
    RETRY_MS = 50,
};

/* In the order of peer_foreach_joinable. */
struct application {
    struct identity identities[ROLE_COUNT];
    Cube__JoinCredential keys[ROLE_COUNT], *key_list[ROLE_COUNT];
};

static void application_begin(struct application *application)
{
    size_t i = 0;
    peer_foreach_joinable (role) {
        Cube__JoinCredential *key = application->key_list[i] = &application->keys[i];
        cube__join_credential__init(key);
        key->role = (char *)peer_role_name(role);
        key->der = identity_begin(&application->identities[i++]);
    }
}

static void application_clear(struct application *application)
{
    for (size_t i = 0; i < ROLE_COUNT; i++) {
        identity_clear(&application->identities[i]);
        identity_der_clear(&application->keys[i].der);
    }
}

bool join_check_address(const char *address, struct error *err)
{
    if (!peer_host_check(address, err))
        return false;
    auto_free char *listen = peer_address(address, cluster_settings()->node_port);
    if (!text_empty(config_peek("cluster", "bind")) || !tcp_address_check(listen, NULL))
        return true;
    struct error failure = {0};
    auto_close int fd = tcp_listen(listen, &failure);
    return fd >= 0 || failure.system_errno != EADDRNOTAVAIL ||
           error_set(err, ERROR_INVALID,
                     "%s is not an address of this machine; behind NAT, set [cluster] bind",
                     address);
}

/* `own_address` gets the address from which the scheduler was reached. */
static Cube__JoinGrant *apply(const struct token *token, const Cube__JoinRequest *request,
                              char own_address[TCP_ADDRESS_SIZE], struct error *err)
{
    int64_t timeout_ms = TIMEOUT_MS * time_scale();
    auto_free char *url = peer_url(PEER_SCHEDULER, PEER_CONTROL, token->scheduler);
    auto_transport struct transport *link =
        link_open_pinned(url, token->fingerprint, "join", timeout_ms, err);
    if (!link) {
        error_format_prefix(err, "reach the token's cluster at %s", token->scheduler);
        return NULL;
    }
    tcp_self(link->fd, own_address);
    Cube__JoinGrant *grant = NULL;
    if (wire_write_message(link, request, timeout_ms, err))
        wire_read_reply(link, &cube__join_grant__descriptor, &grant, timeout_ms, err);
    return grant;
}

static bool install_role(enum peer_role role, struct identity *identity,
                         const Cube__JoinGrant *grant, struct error *err)
{
    auto_free char *folder = cluster_role_path(role, "");
    auto_free char *path = cluster_role_path(role, "identity.pem");
    if (!tree_remove(folder, err))
        return false;
    for (size_t i = 0; i < grant->n_certificates; i++)
        if (peer_role_parse(grant->certificates[i]->role) == role)
            return identity_finish(identity, grant->certificates[i]->der, grant->authority, err) &&
                   folder_make(folder, 0700, err) && identity_save(identity, path, err);
    return true;
}

bool join_cluster(const char *text, const char *name, const char *address, struct error *err)
{
    struct token token;
    auto_free char *folder = paths_in_home("cluster");
    if (!token_parse(text, &token, err) || (name && !peer_name_check(name, err)) ||
        (address && !join_check_address(address, err)) || !folder_make(folder, 0755, err))
        return false;
    char host_name[HOST_NAME_MAX + 1] = "", own_address[TCP_ADDRESS_SIZE];
    gethostname(host_name, sizeof(host_name) - 1);
    host_name[strcspn(host_name, ".")] = '\0';
    auto_cleanup(application_clear) struct application application = {0};
    application_begin(&application);
    Cube__JoinRequest request = CUBE__JOIN_REQUEST__INIT;
    request.secret = token.secret;
    request.name = (char *)(name ? name : "");
    request.host_name = cluster_is_joined() ? (char *)cluster_settings()->name : host_name;
    request.keys = application.key_list;
    request.n_keys = ROLE_COUNT;
    auto_message Cube__JoinGrant *grant = apply(&token, &request, own_address, err);
    /* Daemons that run would go on with their earlier identities. */
    if (!grant || !service_stop_each(err))
        return false;
    size_t i = 0;
    peer_foreach_joinable (role)
        if (!install_role(role, &application.identities[i++], grant, err))
            return false;
    return cluster_settings_record(grant->name, token.scheduler, address ? address : own_address,
                                   err) &&
           cluster_settings_load(err);
}

static bool take_first_identity(struct error *err)
{
    peer_foreach_joinable (role) {
        auto_free char *path = cluster_role_path(role, "identity.pem");
        auto_identity struct identity identity = {0};
        if (!file_exists(path))
            continue;
        if (!identity_load(&identity, path, err))
            return false;
        link_set_identity(&identity);
        return true;
    }
    return error_set(err, ERROR_CORRUPT, "this machine has no identity; join it again");
}

static bool probe(struct error *err)
{
    int64_t timeout_ms = TIMEOUT_MS * time_scale();
    auto_transport struct transport *link =
        link_open(member_scheduler_url(), "rpc", timeout_ms, err);
    Cube__RpcRequest request = CUBE__RPC_REQUEST__INIT;
    request.method = "cube.Members/Probe";
    Cube__RpcFrame frame = CUBE__RPC_FRAME__INIT;
    frame.request = &request;
    if (!link || !wire_write_message(link, &frame, timeout_ms, err))
        return error_prefix(err, "this machine cannot call the scheduler");
    auto_message Cube__RpcFrame *answer =
        wire_read_message(link, &cube__rpc_frame__descriptor, RPC_FRAME_MAX, timeout_ms, err);
    return (answer && answer->reply && rpc_reply_open(answer->reply, NULL, NULL, err)) ||
           error_prefix(err, "the scheduler cannot call this node");
}

bool join_await_scheduler(struct error *err)
{
    if (!take_first_identity(err))
        return false;
    int64_t deadline = deadline_after(TIMEOUT_MS * time_scale());
    while (!probe(err)) {
        if (err->code == ERROR_FORBIDDEN || deadline_left(deadline) == 0)
            return error_prefix(err, "the daemons run and keep trying");
        task_sleep(RETRY_MS * time_scale());
    }
    return true;
}
