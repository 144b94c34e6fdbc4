#include "vswitch/service/service.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/rpc/client.h"
#include "common/rpc/server.h"
#include "vswitch/audit/journal.h"
#include "vswitch/egress/relayed.h"
#include "vswitch/egress/trust.h"
#include "vswitch/service/report.h"

enum {
    SWEEP_INTERVAL_MS = 1000,
    SWEEPS_PER_LINK_CHECK = 10,
    SWEEPS_PER_EXPIRY = 600,
};

static char *failure;

static void retire(struct port *port)
{
    relayed_cut_all(port);
    audit_retire(port);
    port_release(port);
}

static bool serve_attach(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    (void)context;
    Cube__SwitchAttached reply = CUBE__SWITCH_ATTACHED__INIT;
    if (failure)
        reply.failure = failure;
    return (failure || port_attach(request, err)) && rpc_reply(call, &reply);
}

static bool serve_bind(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)call;
    (void)context;
    const Cube__SwitchBind *binding = request;
    /* A link from an earlier run still has its old policy, so it is not as closed as a new one. */
    if (failure)
        return !port_is_stored(binding->machine_id) ||
               error_set(err, ERROR_UNAVAILABLE, "the switch cannot change a policy: %s", failure);
    if (binding->policy && binding->policy->proxy &&
        !route_check_proxy(binding->policy->proxy, err))
        return false;
    struct port *port = port_by_machine(binding->machine_id);
    if (!port)
        return error_set(err, ERROR_CONFLICT, "machine %s has no link to the switch",
                         binding->machine_id);
    if (!port->policy)
        return port_bind(port, binding, err);

    audit_collect();
    auto_policy struct policy *old = policy_hold(port->policy);
    if (!port_bind(port, binding, err))
        return false;
    audit_review(port, old);
    relayed_review(port, old);
    return true;
}

static bool serve_release(struct rpc_call *call, const void *request, void *context,
                          struct error *err)
{
    (void)call;
    (void)context;
    (void)err;
    struct port *port = port_by_machine(((const Cube__SwitchMachine *)request)->machine_id);
    if (port)
        retire(port);
    return true;
}

static bool serve_status(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    (void)request;
    (void)context;
    (void)err;
    Cube__SwitchStatus reply = CUBE__SWITCH_STATUS__INIT;
    reply.ca_pem = (char *)trust_authority_pem();
    if (failure)
        reply.failure = failure;
    return rpc_reply(call, &reply);
}

static bool serve_log(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    if (!failure)
        audit_sweep();
    auto_message Cube__NetworkLog *reply = report_log(request, err);
    return reply && rpc_reply(call, reply);
}

static bool serve_explain(struct rpc_call *call, const void *request, void *context,
                          struct error *err)
{
    (void)context;
    if (failure) {
        auto_free char *rule = xasprintf("the node has no network: %s", failure);
        Cube__NetworkExplanation closed = CUBE__NETWORK_EXPLANATION__INIT;
        closed.rule = rule;
        return rpc_reply(call, &closed);
    }
    auto_message Cube__NetworkExplanation *reply = report_explain(request, err);
    return reply && rpc_reply(call, reply);
}

static void retire_vanished(void)
{
    for (struct port *port = port_next(NULL), *next; port; port = next) {
        next = port_next(port);
        if (!link_exists(&port->link))
            retire(port);
    }
}

static void keep_house(void *unused)
{
    (void)unused;
    for (uint64_t sweep = 0;; sweep++) {
        task_sleep(SWEEP_INTERVAL_MS);
        if (sweep % SWEEPS_PER_LINK_CHECK == 0)
            retire_vanished();
        audit_sweep();
        journal_flush();
        if (sweep % SWEEPS_PER_EXPIRY == 0)
            journal_expire();
    }
}

bool service_start(const char *why_not, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Attach", serve_attach}, {"Bind", serve_bind}, {"Release", serve_release},
        {"Status", serve_status}, {"Log", serve_log},   {"Explain", serve_explain},
    };
    static struct rpc_server *server;
    failure = why_not ? xstrdup(why_not) : NULL;
    if (!failure)
        task_start(keep_house, NULL);
    server = rpc_server_new();
    rpc_server_add(server, &cube__switch__descriptor, methods, ARRAY_SIZE(methods), NULL);
    auto_free char *url = rpc_local_url("vswitch/rpc");
    return rpc_server_listen(server, url, err);
}

void service_stop(void)
{
    if (!failure)
        audit_sweep();
    journal_flush();
}
