#include "vswitch/egress/relayed.h"

#include "common/base/share.h"
#include "common/base/text.h"
#include "vswitch/datapath/flows.h"

static unsigned total;

bool relayed_begin(struct relayed *relayed, struct port *port, const struct flow_key *key,
                   uint64_t started_ns)
{
    relayed->key = *key;
    relayed->record = audit_entry_of(key, started_ns);
    /* Counted here too, since a guest can make a flow look ended and keep our sockets open. */
    if (!share_has_room(port->relayed_count, total, RELAYED_MAX) ||
        port->relayed_count >= port->connection_limit) {
        relayed->record.verdict = (struct verdict){false, "connection limit"};
        audit_write(port, &relayed->record);
        return false;
    }
    relayed->port = port_hold(port);
    LIST_INSERT_HEAD(&port->relayed, relayed, entry);
    port->relayed_count++;
    total++;
    return true;
}

bool relayed_choose(struct relayed *relayed, const struct route *route)
{
    relayed->route = *route;
    relayed->record.verdict = route->verdict;
    if (route->address_count > 0)
        relayed->record.address = route->addresses[0];
    return route->verdict.allowed && !relayed->cut;
}

void relayed_note_failure(struct relayed *relayed, const struct error *err)
{
    if (!relayed->cut)
        text_copy(relayed->record.error, sizeof(relayed->record.error), err->message);
}

void relayed_end(struct relayed *relayed)
{
    audit_write(relayed->port, &relayed->record);
    LIST_REMOVE(relayed, entry);
    relayed->port->relayed_count--;
    total--;
    port_drop(relayed->port);
}

static void cut(struct relayed *relayed, const char *why)
{
    if (relayed->cut)
        return;
    relayed->cut = true;
    text_copy(relayed->record.error, sizeof(relayed->record.error), why);
    relayed->interrupt(relayed);
}

static const char *proxy_of(const struct policy *policy)
{
    return policy->source->proxy ? policy->source->proxy->address : "";
}

void relayed_review(struct port *port, const struct policy *old)
{
    bool same_proxy = text_equal(proxy_of(old), proxy_of(port->policy));
    struct relayed *relayed;
    LIST_FOREACH (relayed, &port->relayed, entry) {
        bool moved = !same_proxy && relayed->key.protocol == IPPROTO_TCP;
        if (relayed->route.verdict.allowed &&
            (moved || !route_holds(&relayed->route, port->policy)))
            cut(relayed, "ended by a new policy");
    }
}

void relayed_cut_all(struct port *port)
{
    struct relayed *relayed;
    LIST_FOREACH (relayed, &port->relayed, entry) {
        cut(relayed, "");
    }
}

void relayed_list(const struct port *port, json_t *records)
{
    const struct relayed *relayed;
    LIST_FOREACH (relayed, &port->relayed, entry) {
        /* The carrying task counts its bytes only at the end. */
        struct audit_entry entry = relayed->record;
        struct flow flow;
        if (flows_find(&relayed->key, &flow)) {
            entry.sent = flow.sent;
            entry.received = flow.received;
        }
        if (entry.verdict.allowed)
            audit_list(records, &entry, true);
    }
}
