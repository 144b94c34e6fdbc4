#include "vswitch/service/report.h"

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/net/guest.h"
#include "vswitch/audit/journal.h"
#include "vswitch/dns/message.h"
#include "vswitch/egress/relayed.h"

static int compare_times(const void *a, const void *b)
{
    const Cube__NetworkRecord *left = *(Cube__NetworkRecord *const *)a;
    const Cube__NetworkRecord *right = *(Cube__NetworkRecord *const *)b;
    if (left->time_ms != right->time_ms)
        return left->time_ms < right->time_ms ? -1 : 1;
    return (left > right) - (left < right);
}

Cube__NetworkLog *report_log(const Cube__NetworkLogRequest *request, struct error *err)
{
    if (!text_is_name(request->team, PORT_NAME_SIZE - 1) ||
        !text_is_name(request->sandbox_id, PORT_NAME_SIZE - 1)) {
        error_format(err, ERROR_NOT_FOUND, "sandbox %s was not found", request->sandbox_id);
        return NULL;
    }
    /* Taken at the instant at which the journal is flushed, so that no flow is missed. */
    auto_json json_t *live = json_array();
    const struct port *port = port_by_sandbox(request->team, request->sandbox_id);
    if (port) {
        audit_list_flows(port, live);
        relayed_list(port, live);
    }
    size_t limit = MIN(request->limit, (uint32_t)REPORT_RECORDS_MAX);
    auto_json json_t *all = journal_read(request->team, request->sandbox_id, limit, err);
    if (!all)
        return NULL;
    json_array_extend(all, live);

    auto_free Cube__NetworkRecord *records = xcalloc(json_array_size(all) + 1, sizeof(*records));
    auto_free Cube__NetworkRecord **order = xcalloc(json_array_size(all) + 1, sizeof(void *));
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        order[count] = &records[count];
        count += network_record_from_json(json_array_get(all, i), &records[count]);
    }
    qsort(order, count, sizeof(void *), compare_times);
    Cube__NetworkLog log = CUBE__NETWORK_LOG__INIT;
    log.n_records = MIN(count, limit);
    log.records = order + count - log.n_records;
    return message_copy(&log);
}

static bool find_route(const struct port *port, const Cube__NetworkExplainRequest *request,
                       struct route *route, struct error *err)
{
    uint32_t address;
    char name[DOMAIN_SIZE];
    if (address_parse(request->host, &address)) {
        *route = route_to_address(port->policy, address, (uint16_t)request->port);
        if (address == GUEST_GATEWAY && request->port == DNS_PORT)
            route->verdict = (struct verdict){true, "the switch's name server"};
        return true;
    }
    if (range_is_ipv6(request->host)) {
        *route = (struct route){.verdict = {false, "IPv6"}};
        return true;
    }
    if (!domain_parse(request->host, strlen(request->host), name))
        return error_set(err, ERROR_INVALID, "'%s' is not a host name or an address",
                         request->host);
    if (!route_to_name(port, name, (uint16_t)request->port, route, err)) {
        route->verdict.allowed = false;
        text_copy(route->verdict.rule, sizeof(route->verdict.rule), err->message);
    }
    return true;
}

static void list_credentials(const struct policy *policy, const char *name,
                             Cube__NetworkExplanation *reply)
{
    const Cube__NetworkRule *rule = policy_rule(policy, name);
    for (size_t i = 0; rule && i < rule->n_headers; i++)
        array_append(reply->headers, reply->n_headers, rule->headers[i]->name);
    for (size_t i = 0; i < policy->source->n_placeholders; i++) {
        if (policy_placeholder_fits(policy->source->placeholders[i], name))
            array_append(reply->secrets, reply->n_secrets, policy->source->placeholders[i]->secret);
    }
}

Cube__NetworkExplanation *report_explain(const Cube__NetworkExplainRequest *request,
                                         struct error *err)
{
    struct port *found = port_by_sandbox(request->team, request->sandbox_id);
    if (!found) {
        error_format(err, ERROR_CONFLICT, "sandbox %s is not running", request->sandbox_id);
        return NULL;
    }
    auto_port struct port *port = port_hold(found);
    struct route route;
    if (!find_route(port, request, &route, err))
        return NULL;

    Cube__NetworkExplanation reply = CUBE__NETWORK_EXPLANATION__INIT;
    char address[RANGE_TEXT_SIZE];
    reply.allowed = route.verdict.allowed;
    reply.rule = route.verdict.rule;
    if (route.address_count > 0)
        reply.address = address_format(route.addresses[0], address);
    auto_free char *via = reply.allowed ? route_via(&route, port->policy) : NULL;
    if (via)
        reply.via = via;
    if (reply.allowed && !text_empty(route.name))
        list_credentials(port->policy, route.name, &reply);
    Cube__NetworkExplanation *copy = message_copy(&reply);
    free(reply.headers);
    free(reply.secrets);
    return copy;
}
