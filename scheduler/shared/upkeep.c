#include "scheduler/shared/upkeep.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "proto/template.pb-c.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/move/move.h"
#include "scheduler/move/volumes.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/claim.h"
#include "scheduler/shared/objects.h"
#include "scheduler/shared/source.h"
#include "scheduler/volume/place.h"

enum {
    PASS_INTERVAL_MS = 60 * 1000
};

static struct task_signal wake;
/* Every node that has registered. Their ids last as long as the process. */
static const char **nodes;
static size_t known_nodes;

static bool is_in_use(void)
{
    for (size_t i = 0; i < known_nodes; i++)
        if (node_info(nodes[i]) && transfer_is_needed(nodes[i]))
            return true;
    return !objects_are_default();
}

static Cube__BundleCopies *list_unsent(struct error *err)
{
    Cube__BundleCopies *list = source_list_unsent(err);
    const struct record *record;
    table_foreach (record, record_table())
        if (list && record_is_paused(record) && !move_is_safe(record))
            bundle_copies_add(list, BUNDLE_KIND(SANDBOX), record->sandbox->spec->id);
    return list;
}

/* One that is busy waits for the next pass. */
static struct record *lock_if_paused(const char *id)
{
    struct record *record = record_find(NULL, id, NULL);
    return record && record_is_paused(record) && record_try_lock(record) ? record : NULL;
}

static bool send_one(const Cube__BundleRef *ref, struct error *err)
{
    if (ref->kind == BUNDLE_KIND(SANDBOX)) {
        auto_record struct record *record = lock_if_paused(ref->id);
        return !record || move_store(record, err);
    }
    auto_free char *home = source_home(ref);
    return !home || transfer_secure(ref, home, err);
}

static bool send_unsent(struct error *err)
{
    auto_message Cube__BundleCopies *unsent = list_unsent(err);
    for (size_t i = 0; unsent && i < unsent->n_copies; i++) {
        if (send_one(unsent->copies[i]->bundle, err))
            continue;
        log_warn("%s", err->message);
        if (!index_check_store(err))
            return false;
    }
    return unsent != NULL;
}

/* When the database cannot say, it is. */
static bool is_wanted(const Cube__BundleRef *ref)
{
    int64_t stored;
    const struct record *record = table_get(record_table(), ref->id);
    switch (ref->kind) {
    case BUNDLE_KIND(TEMPLATE):
        return !store_read_int(SQL("SELECT stored FROM template_builds WHERE id = ?", ref->id),
                               &stored, NULL) ||
               stored;
    case BUNDLE_KIND(CHECKPOINT):
        return checkpoint_is_wanted(ref->id);
    case BUNDLE_KIND(SANDBOX):
        return record && (record->sandbox->in_store || record->lock.locked);
    default:
        return volume_is_moving(ref->id);
    }
}

static bool forget_unwanted(struct error *err)
{
    auto_message Cube__BundleCopies *all = index_list(err);
    for (size_t i = 0; all && i < all->n_copies; i++) {
        const Cube__BundleRef *ref = all->copies[i]->bundle;
        const char *kind = bundle_kind_name(ref->kind);
        if (!kind || claim_is_taken(kind, ref->id) || is_wanted(ref))
            continue;
        auto_claim struct claim *turn = claim_take(kind, ref->id);
        if (!index_forget(ref, err))
            return false;
    }
    return all != NULL;
}

/* A template is also in use while any build runs on the node, since one may start from it. */
static bool is_needed_on(const Cube__BundleRef *ref, const char *node)
{
    const struct record *record;
    table_foreach (record, record_table()) {
        const Cube__Sandbox *sandbox = record->sandbox;
        if (!record_is_paused(record) && text_equal(sandbox->node, node) &&
            (text_equal(sandbox->spec->build_id, ref->id) ||
             text_equal(sandbox->spec->checkpoint_id, ref->id)))
            return true;
    }
    int64_t building = 0;
    return ref->kind == BUNDLE_KIND(TEMPLATE) &&
           (!store_read_int(SQL("SELECT 1 FROM template_builds WHERE state = ? AND node = ?",
                                CUBE__BUILD_STATE__BUILD_RUNNING, node),
                            &building, NULL) ||
            building);
}

static bool drop_copy(const Cube__BundleRef *ref, const char *node)
{
    struct error err;
    if (ref->kind == BUNDLE_KIND(SANDBOX)) {
        auto_record struct record *record = lock_if_paused(ref->id);
        return record && text_equal(record->sandbox->node, node) && move_is_safe(record) &&
               record->sandbox->saved != CUBE__SAVED_STATE__SAVED_STATE_FROZEN &&
               move_evict(record, &err);
    }
    return index_state(ref) == INDEX_SENT && !is_needed_on(ref, node) &&
           node_call(node, &cube__node_bundles__descriptor, "Drop", ref, NULL, NULL, &err);
}

static int compare_age(const void *a, const void *b)
{
    int64_t first = (*(Cube__BundleCopy *const *)a)->made_at,
            second = (*(Cube__BundleCopy *const *)b)->made_at;
    return (first > second) - (first < second);
}

static void trim(void *argument)
{
    const char *node = argument;
    const Cube__Empty empty = CUBE__EMPTY__INIT;
    auto_message Cube__BundleCopies *list = NULL;
    struct error err;
    if (!node_call(node, &cube__node_bundles__descriptor, "List", &empty, &list,
                   &(struct rpc_options){.read_only = true}, &err)) {
        log_debug("list the copies on node %s: %s", node, err.message);
        return;
    }
    transfer_abandon_strays(node, list);
    uint64_t total = 0, budget = (uint64_t)objects_settings()->node_cache;
    for (size_t i = 0; i < list->n_copies; i++)
        total += list->copies[i]->bytes;
    if (total > budget)
        qsort(list->copies, list->n_copies, sizeof(void *), compare_age);
    for (size_t i = 0; i < list->n_copies && total > budget; i++)
        if (list->copies[i]->bundle && drop_copy(list->copies[i]->bundle, node))
            total -= list->copies[i]->bytes;
}

static void trim_all(void)
{
    struct task_group group = {0};
    for (size_t i = 0; i < known_nodes; i++)
        if (node_is_ready(nodes[i]) && !node_is_held(nodes[i]) && transfer_is_needed(nodes[i]))
            task_group_start(&group, trim, (void *)nodes[i]);
    task_group_wait(&group);
}

static bool pass(struct error *err)
{
    static struct task_mutex passing;
    task_mutex_hold(&passing);
    int64_t has_chunks;
    if (!store_read_int(SQL("SELECT 1 FROM chunks"), &has_chunks, err))
        return false;
    if (!is_in_use() && !has_chunks)
        return true;
    move_volumes_sweep();
    if (!index_check_store(err) || (is_in_use() && !send_unsent(err)))
        return false;
    if (has_chunks)
        trim_all();
    /* After a restore, the operator may yet bring back a newer database. */
    return registry_holds_any() || (forget_unwanted(err) && index_collect(err));
}

static void run(void *unused)
{
    (void)unused;
    for (;;) {
        task_signal_wait(&wake, PASS_INTERVAL_MS);
        struct error err;
        if (!pass(&err))
            log_warn("tidy the shared store: %s", err.message);
    }
}

/* The second node to join is what makes the first one's data worth sending. */
static void on_register(const char *node)
{
    for (size_t i = 0; i < known_nodes; i++)
        if (text_equal(nodes[i], node))
            return;
    array_append(nodes, known_nodes, node);
    if (known_nodes <= 2)
        task_signal_notify(&wake);
}

static bool probe(struct error *err)
{
    char word[21];
    random_id(word, sizeof word);
    auto_free char *name = xasprintf("probe-%s", word);
    auto_free char *key = index_key(name);
    ProtobufCBinaryData echo = {0};
    if (!index_check_store(err) ||
        !objects()->put(key, (ProtobufCBinaryData){strlen(word), (uint8_t *)word}, err))
        return false;
    bool read = objects()->get(key, &echo, err);
    auto_free char *text = (char *)echo.data;
    if (!objects()->remove(key, err) || (!read && err->code != ERROR_NOT_FOUND))
        return false;
    return (read && text_equal(text, word)) ||
           error_set(err, ERROR_UNAVAILABLE, "the store at %s does not give back what it was given",
                     objects_location());
}

static bool serve_status(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    (void)request, (void)context;
    Cube__SharedStoreStatus status = CUBE__SHARED_STORE_STATUS__INIT;
    status.kind = (char *)objects()->kind;
    status.location = (char *)objects_location();
    if (!probe(err) || !index_count(&status, err))
        return false;
    status.in_use = is_in_use();
    auto_message Cube__BundleCopies *unsent = list_unsent(err);
    status.unsent = unsent && status.in_use ? unsent->n_copies : 0;
    return unsent && rpc_reply(call, &status);
}

static bool serve_tidy(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    return pass(err) && serve_status(call, request, context, err);
}

bool upkeep_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {{"Status", serve_status}, {"Tidy", serve_tidy}};
    rpc_server_add(server, &cube__shared_store__descriptor, methods, ARRAY_SIZE(methods), NULL);
    node_on_register(on_register);
    task_start(run, NULL);
    return index_open(err);
}
