#include "scheduler/member/join.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/cluster/link.h"
#include "common/cluster/settings.h"
#include "common/cluster/token.h"
#include "common/cluster/wire.h"
#include "common/http/tcp.h"
#include "proto/control.pb-c.h"
#include "scheduler/member/authority.h"
#include "scheduler/member/roster.h"
#include "scheduler/node/registry.h"

enum {
    TOKENS_MAX = 4096,
    REQUEST_SIZE_MAX = 4096,
    TIMEOUT_MS = 10000,
};

static const char *const schema[] = {
    "CREATE TABLE join_tokens (digest TEXT PRIMARY KEY, roles INT NOT NULL, name TEXT NOT NULL,"
    " expires_at INT NOT NULL)",
};

static bool check_name(const char *name, struct error *err)
{
    if (text_equal(name, PEER_CONTROL) || node_is_local(name))
        return error_set(err, ERROR_EXISTS, "the name %s is the control machine's", name);
    return peer_name_check(name, err);
}

static bool read_roles(const Cube__JoinToken *request, unsigned *roles, struct error *err)
{
    *roles = request->n_roles ? 0 : PEER_NODE;
    for (size_t i = 0; i < request->n_roles; i++) {
        enum peer_role role = peer_role_parse(request->roles[i]);
        if (role < PEER_NODE)
            return error_set(err, ERROR_INVALID, "the role '%.40s' is not node, gateway or proxy",
                             request->roles[i]);
        *roles |= role;
    }
    return true;
}

static bool store_token(const struct token *token, unsigned roles, const Cube__JoinToken *request,
                        struct error *err)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, token->secret, strlen(token->secret));
    const struct store_statement *statements[] = {
        SQL("DELETE FROM join_tokens WHERE expires_at < ?", clock_wall_ms()),
        SQL("INSERT INTO join_tokens SELECT ?, ?, ?, ? WHERE (SELECT count(*) FROM join_tokens) < "
            "?",
            digest, roles, request->name, request->expires_at, TOKENS_MAX),
    };
    int64_t added;
    return store_write_all(statements, ARRAY_SIZE(statements), &added, err) &&
           (added || error_set(err, ERROR_QUOTA, "%d join tokens are still unused", TOKENS_MAX));
}

static bool serve_token(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const struct cluster_settings *settings = cluster_settings();
    if (!*settings->address)
        return error_set(err, ERROR_CONFLICT,
                         "the cluster has no address that other machines could join it at: run "
                         "`cubectl up --address ADDRESS` on its machine, or set [cluster] address");
    Cube__JoinToken reply = *(const Cube__JoinToken *)message;
    unsigned roles;
    if (!read_roles(&reply, &roles, err) || (*reply.name && !check_name(reply.name, err)))
        return false;
    if (reply.lifetime_seconds < 1 || reply.lifetime_seconds > TOKEN_SECONDS_MAX)
        return error_set(err, ERROR_INVALID, "a token lasts from 1 to %d seconds",
                         TOKEN_SECONDS_MAX);
    struct token token;
    random_hex(token.secret, sizeof(token.secret));
    identity_fingerprint(authority_certificate(), token.fingerprint);
    auto_free char *address = peer_address(settings->address, settings->port);
    text_copy(token.scheduler, sizeof(token.scheduler), address);
    auto_free char *text = reply.token = token_format(&token);
    reply.expires_at = clock_wall_ms() + reply.lifetime_seconds * 1000;
    return store_token(&token, roles, &reply, err) && rpc_reply(call, &reply);
}

/* Gives the member its roles and, if the token has one, its name. */
static bool read_token(const char *digest, struct member *member, struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT roles, name FROM join_tokens WHERE digest = ? AND expires_at >= ?",
                       digest, clock_wall_ms()));
    if (!store_next(&rows))
        return store_done(&rows, err) &&
               error_set(err, ERROR_UNAUTHENTICATED,
                         "the token has expired or has been used; make another");
    member->roles = (unsigned)store_int(&rows, 0);
    text_copy(member->name, sizeof(member->name), store_text(&rows, 1));
    return true;
}

static bool settle_name(const Cube__JoinRequest *request, struct member *member, struct error *err)
{
    if (*member->name && *request->name && !text_equal(member->name, request->name))
        return error_set(err, ERROR_FORBIDDEN, "the token is for the name %s", member->name);
    if (*member->name)
        return check_name(member->name, err);
    const char *name = *request->name ? request->name : request->host_name;
    if (!check_name(name, err))
        return false;
    if (roster_find(name) || node_info(name))
        return error_set(err, ERROR_EXISTS,
                         "a machine named %s has joined: choose another --name or, to replace it, "
                         "make a token with --name %s",
                         name, name);
    text_copy(member->name, sizeof(member->name), name);
    return true;
}

static bool certify(const Cube__JoinRequest *request, const struct member *member,
                    enum peer_role role, Cube__JoinGrant *grant, struct error *err)
{
    struct peer peer = {.role = role};
    text_copy(peer.name, sizeof(peer.name), member->name);
    text_copy(peer.enrolment, sizeof(peer.enrolment), member->enrolment);
    ProtobufCBinaryData key = {0};
    for (size_t i = 0; i < request->n_keys; i++)
        if (peer_role_parse(request->keys[i]->role) == role)
            key = request->keys[i]->der;
    Cube__JoinCredential *credential = xnew(Cube__JoinCredential);
    cube__join_credential__init(credential);
    credential->role = xstrdup(peer_role_name(role));
    array_append(grant->certificates, grant->n_certificates, credential);
    return authority_certify(&peer, key, &credential->der, err);
}

/* The token is used up only by a join that succeeds. */
static bool admit(const Cube__JoinRequest *request, Cube__JoinGrant *grant, struct error *err)
{
    static struct task_mutex one_at_a_time;
    task_mutex_hold(&one_at_a_time);
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, request->secret, strlen(request->secret));
    struct member member = {.joined_at = clock_wall_ms(), .expires_at = authority_horizon()};
    random_hex(member.enrolment, sizeof(member.enrolment));
    if (!read_token(digest, &member, err) || !settle_name(request, &member, err))
        return false;
    if (!roster_find(member.name) && roster_table()->count >= ROSTER_MAX)
        return error_set(err, ERROR_QUOTA, "the cluster already has %d machines", ROSTER_MAX);
    peer_foreach_joinable (role)
        if ((member.roles & role) && !certify(request, &member, role, grant, err))
            return false;
    message_set_text(&grant->name, member.name);
    grant->authority = identity_der(authority_certificate());
    return roster_add(&member, SQL("DELETE FROM join_tokens WHERE digest = ?", digest), err);
}

static void serve_join(struct transport *link, const struct peer *peer, void *context)
{
    (void)peer, (void)context;
    int64_t timeout_ms = TIMEOUT_MS * time_scale();
    struct error err;
    auto_message Cube__JoinRequest *request = wire_read_message(
        link, &cube__join_request__descriptor, REQUEST_SIZE_MAX, timeout_ms, &err);
    const Cube__JoinGrant empty = CUBE__JOIN_GRANT__INIT;
    auto_message Cube__JoinGrant *grant = message_copy(&empty);
    bool admitted = request && admit(request, grant, &err);
    char from[TCP_ADDRESS_SIZE];
    tcp_peer(link->fd, from);
    if (admitted)
        log_info("%s has joined, from %s", grant->name, from);
    wire_write_reply(link, grant, admitted ? NULL : &err, timeout_ms);
}

bool join_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {{"CreateToken", serve_token}};
    rpc_server_add(server, &cube__nodes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    link_offer("join", PEER_STRANGER, serve_join, NULL);
    return store_migrate("join", schema, ARRAY_SIZE(schema), err);
}
