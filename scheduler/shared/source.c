#include "scheduler/shared/source.h"

#include "common/base/alloc.h"
#include "proto/template.pb-c.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/claim.h"
#include "scheduler/store/store.h"

bool source_check_store(const char *node, struct error *err)
{
    return !transfer_is_needed(node) || index_check_store(err);
}

bool source_publish(Cube__BundleRef__Kind kind, const char *id, const char *node, struct error *err)
{
    Cube__BundleRef ref = bundle_ref(kind, id);
    return !transfer_is_needed(node) || transfer_send(&ref, node, err);
}

char *source_home(const Cube__BundleRef *ref)
{
    bool is_template = ref->kind == BUNDLE_KIND(TEMPLATE);
    auto_rows struct store_rows rows = store_read(
        is_template ? SQL("SELECT node FROM template_builds WHERE id = ? AND stored", ref->id)
                    : SQL("SELECT record FROM checkpoints WHERE id = ?", ref->id));
    if (!store_next(&rows))
        return NULL;
    if (is_template)
        return xstrdup(store_text(&rows, 0));
    auto_message Cube__Checkpoint *snapshot =
        store_message(&rows, 0, &cube__checkpoint__descriptor);
    return xstrdup(snapshot ? snapshot->node : "");
}

Cube__BundleCopies *source_list_unsent(struct error *err)
{
    auto_message Cube__BundleCopies *list = bundle_copies_new();
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT ?, id FROM template_builds WHERE stored AND state = ?"
            " UNION ALL SELECT ?, id FROM checkpoints",
            BUNDLE_KIND(TEMPLATE), CUBE__BUILD_STATE__BUILD_READY, BUNDLE_KIND(CHECKPOINT)));
    while (store_next(&rows)) {
        Cube__BundleRef ref =
            bundle_ref((Cube__BundleRef__Kind)store_int(&rows, 0), store_text(&rows, 1));
        if (index_state(&ref) != INDEX_SENT)
            bundle_copies_add(list, ref.kind, ref.id);
    }
    return store_done(&rows, err) ? take_pointer(&list) : NULL;
}

/* A cluster that is down to one machine may have things that only the store still holds. */
static bool may_be_elsewhere(const Cube__BundleRef *ref, const char *node)
{
    return transfer_is_needed(node) || index_state(ref) != INDEX_ABSENT;
}

/* A burst of creates on one node fetches it once. */
static bool provide(const Cube__BundleRef *ref, const char *home, const char *node,
                    struct error *err)
{
    auto_free char *place = xasprintf("%s/%s", node, ref->id);
    auto_claim struct claim *turn = claim_take("arriving", place);
    auto_message Cube__BundlePresence *presence = NULL;
    return node_call(node, &cube__node_bundles__descriptor, "Find", ref, &presence,
                     &(struct rpc_options){.read_only = true}, err) &&
           (presence->present || transfer_deliver(ref, home, node, err));
}

bool source_provide(Cube__BundleRef__Kind kind, const char *id, const char *node, struct error *err)
{
    Cube__BundleRef ref = bundle_ref(kind, id);
    auto_free char *home = source_home(&ref);
    return !home || !may_be_elsewhere(&ref, node) || provide(&ref, home, node, err);
}

bool source_call(Cube__BundleRef__Kind kind, const char *id, const char *node, const char *method,
                 const void *request, void *reply, struct error *err)
{
    const struct rpc_options slow = {.timeout_ms = NODE_SLOW_CALL_MS};
    if (node_call(node, &cube__node__descriptor, method, request, reply, &slow, err))
        return true;
    Cube__BundleRef ref = bundle_ref(kind, id);
    auto_free char *home = err->code == ERROR_NOT_FOUND ? source_home(&ref) : NULL;
    return home && may_be_elsewhere(&ref, node) && provide(&ref, home, node, err) &&
           node_call(node, &cube__node__descriptor, method, request, reply, &slow, err);
}
