#include "scheduler/shared/transfer.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/claim.h"
#include "scheduler/shared/objects.h"

enum {
    CHUNKS_AT_ONCE = 4,
    /* In the whole cluster, for a store whose bytes pass through this process. */
    RELAYED_AT_ONCE = 16,
    /* Pack reads all that is new, and Offer and Seal may read or sync a whole file. */
    WHOLE_FILE_MS = 60 * 60 * 1000,
    CHUNK_MS = 120000,
    DELIVERY_ID_SIZE = 21,
    /* Each failed delivery finds only the damage that it came to. */
    MENDINGS_MAX = 8,
};

struct transfer {
    const Cube__BundleRef *ref;
    const char *node;
    Cube__Delivery delivery;
    size_t carried;

    bool (*step)(struct transfer *transfer, const Cube__BundleChunk *chunk, struct error *err);
    const Cube__BundleFile *file;
    size_t next;
    struct error failure;
};

static size_t relayed;
static struct task_signal relay_free;

bool transfer_is_needed(const char *node)
{
    return !objects_are_default() || registry_count() > 1 || !node_is_local(node);
}

/* A reply that holds a chunk or a manifest is too large to remember, and can be made again. */
static bool call(const struct transfer *transfer, const char *method, const void *request,
                 void *reply, int64_t timeout_ms, struct error *err)
{
    bool repeatable = text_equal(method, "Pack") || text_equal(method, "Send");
    return node_call(transfer->node, &cube__node_bundles__descriptor, method, request, reply,
                     &(struct rpc_options){.timeout_ms = timeout_ms, .read_only = repeatable}, err);
}

static bool goes_on(const struct transfer *transfer)
{
    return !transfer->failure.code && transfer->next < transfer->file->n_chunks;
}

static void work_on_chunks(void *argument)
{
    struct transfer *transfer = argument;
    while (goes_on(transfer)) {
        const Cube__BundleChunk *chunk = transfer->file->chunks[transfer->next++];
        while (!objects()->sign && relayed >= RELAYED_AT_ONCE)
            task_signal_wait(&relay_free, TASK_FOREVER);
        relayed++;
        struct error err;
        if (!transfer->step(transfer, chunk, &err) && !transfer->failure.code)
            transfer->failure = err;
        relayed--;
        task_signal_notify(&relay_free);
        /* Other transfers get their turn. */
        task_sleep(0);
    }
}

static bool each_chunk(struct transfer *transfer, const Cube__BundleFile *file, struct error *err)
{
    transfer->file = file;
    transfer->next = 0;
    struct task_group group = {0};
    for (size_t i = 0; i < MIN(file->n_chunks, CHUNKS_AT_ONCE); i++)
        task_group_start(&group, work_on_chunks, transfer);
    task_group_wait(&group);
    if (transfer->failure.code)
        *err = transfer->failure;
    return !transfer->failure.code;
}

/* The caller frees the URL, which may be NULL. */
static Cube__ChunkOrder chunk_order(const struct transfer *transfer, const Cube__BundleChunk *chunk,
                                    const char *method, const char *key)
{
    Cube__ChunkOrder order = CUBE__CHUNK_ORDER__INIT;
    order.bundle = (Cube__BundleRef *)transfer->ref;
    order.delivery_id = transfer->delivery.id;
    order.path = transfer->file->path;
    order.chunk = (Cube__BundleChunk *)chunk;
    order.url =
        objects()->sign ? objects()->sign(method, key, (const char **)&order.authorities) : NULL;
    return order;
}

static bool find_chunk(struct transfer *transfer, const Cube__BundleChunk *chunk, struct error *err)
{
    (void)transfer;
    if (index_chunk_is_damaged(chunk->digest))
        return error_set(err, ERROR_NOT_FOUND, "chunk %s is damaged", chunk->digest);
    auto_free char *key = index_chunk_key(chunk->digest);
    return objects()->find(key, err);
}

static bool send_chunk(struct transfer *transfer, const Cube__BundleChunk *chunk, struct error *err)
{
    if (find_chunk(transfer, chunk, err))
        return true;
    if (err->code != ERROR_NOT_FOUND)
        return false;
    auto_free char *key = index_chunk_key(chunk->digest);
    Cube__ChunkOrder order = chunk_order(transfer, chunk, "PUT", key);
    auto_free char *url = order.url;
    auto_message Cube__ChunkObject *reply = NULL;
    transfer->carried++;
    return call(transfer, "Send", &order, &reply, CHUNK_MS, err) &&
           (url || objects()->put(key, reply->object, err)) &&
           index_set_damaged(chunk->digest, false, err);
}

static bool each_unsent_chunk(struct transfer *transfer, const Cube__Bundle *bundle,
                              struct error *err)
{
    for (size_t i = 0; i < bundle->n_files; i++) {
        auto_claim struct claim *turn = claim_take("file", bundle->files[i]->digest);
        if (!index_file_is_sent(bundle->files[i]->digest) &&
            !each_chunk(transfer, bundle->files[i], err))
            return false;
    }
    return index_set_sent(transfer->ref, err);
}

static struct claim *claim_bundle(const Cube__BundleRef *ref)
{
    return claim_take(bundle_kind_name(ref->kind), ref->id);
}

static bool send_bundle(const Cube__BundleRef *ref, const char *node, struct error *err)
{
    struct transfer transfer = {ref, node, .step = send_chunk};
    auto_message Cube__Bundle *bundle = NULL;
    if (!call(&transfer, "Pack", ref, &bundle, WHOLE_FILE_MS, err) || !bundle_check(bundle, err) ||
        !index_add(ref, bundle, err) || !each_unsent_chunk(&transfer, bundle, err))
        return false;
    log_info("%s %s is in the store: node %s sent %zu chunks", bundle_kind_name(ref->kind), ref->id,
             node, transfer.carried);
    return true;
}

/* The thing itself exists, so a client must not be told that it was not found. */
static bool explain(const Cube__BundleRef *ref, const char *doing, struct error *err)
{
    if (err->code == ERROR_NOT_FOUND)
        err->code = ERROR_CORRUPT;
    return error_prefix(err, "%s %s %s", doing, bundle_kind_name(ref->kind), ref->id);
}

bool transfer_send(const Cube__BundleRef *ref, const char *node, struct error *err)
{
    auto_claim struct claim *turn = claim_bundle(ref);
    return (index_check_store(err) && send_bundle(ref, node, err)) || explain(ref, "store", err);
}

bool transfer_secure(const Cube__BundleRef *ref, const char *node, struct error *err)
{
    auto_claim struct claim *turn = claim_bundle(ref);
    if (!index_check_store(err))
        return explain(ref, "store", err);
    if (index_state(ref) == INDEX_SENT)
        return true;
    auto_message Cube__Bundle *bundle = index_load(ref, err);
    return (bundle &&
            each_unsent_chunk(&(struct transfer){ref, .step = find_chunk}, bundle, err)) ||
           (*node && send_bundle(ref, node, err)) || explain(ref, "store", err);
}

static bool deliver_chunk(struct transfer *transfer, const Cube__BundleChunk *chunk,
                          struct error *err)
{
    auto_free char *key = index_chunk_key(chunk->digest);
    Cube__ChunkOrder order = chunk_order(transfer, chunk, "GET", key);
    auto_free char *url = order.url;
    transfer->carried++;
    bool delivered = (url || objects()->get(key, &order.object, err)) &&
                     call(transfer, "Receive", &order, NULL, CHUNK_MS, err);
    free(order.object.data);
    if (delivered)
        return index_set_damaged(chunk->digest, false, err);
    if (err->code == ERROR_NOT_FOUND)
        error_format(err, ERROR_CORRUPT, "chunk %s is missing from the store", chunk->digest);
    if (err->code == ERROR_CORRUPT)
        index_set_damaged(chunk->digest, true, &(struct error){0});
    return false;
}

/* Deliveries to one node take turns at a file that they share, so the later ones link it. */
static bool deliver_file(struct transfer *transfer, const Cube__BundleFile *file, struct error *err)
{
    auto_free char *place = xasprintf("%s/%s", transfer->node, file->digest);
    auto_claim struct claim *turn = claim_take("arriving file", place);
    Cube__BundleFile bare = *file;
    bare.n_chunks = 0;
    Cube__DeliveryFile request = CUBE__DELIVERY_FILE__INIT;
    request.delivery = &transfer->delivery;
    request.file = &bare;
    auto_message Cube__BundlePresence *presence = NULL;
    if (!call(transfer, "Offer", &request, &presence, WHOLE_FILE_MS, err))
        return false;
    request.file = (Cube__BundleFile *)file;
    return presence->present || (each_chunk(transfer, file, err) &&
                                 call(transfer, "Seal", &request, NULL, WHOLE_FILE_MS, err));
}

static bool deliver_files(struct transfer *transfer, const Cube__Bundle *bundle, struct error *err)
{
    auto_free char **paths = xcalloc(bundle->n_files, sizeof *paths);
    for (size_t i = 0; i < bundle->n_files; i++) {
        paths[i] = bundle->files[i]->path;
        if (!deliver_file(transfer, bundle->files[i], err))
            return false;
    }
    Cube__Delivery whole = transfer->delivery;
    whole.paths = paths;
    whole.n_paths = bundle->n_files;
    return call(transfer, "Install", &whole, NULL, NODE_SLOW_CALL_MS, err);
}

static bool deliver_bundle(const Cube__BundleRef *ref, const char *node, struct error *err)
{
    char id[DELIVERY_ID_SIZE];
    random_id(id, sizeof id);
    auto_claim struct claim *under_way = claim_take("delivery", id);
    struct transfer transfer = {ref, node, CUBE__DELIVERY__INIT, .step = deliver_chunk};
    transfer.delivery.id = id;
    transfer.delivery.bundle = (Cube__BundleRef *)ref;
    auto_message Cube__Bundle *bundle = index_load(ref, err);
    if (bundle && deliver_files(&transfer, bundle, err)) {
        log_info("%s %s is on node %s, which fetched %zu chunks", bundle_kind_name(ref->kind),
                 ref->id, node, transfer.carried);
        return true;
    }
    if (bundle && node_is_ready(node))
        call(&transfer, "Abandon", &transfer.delivery, NULL, 0, &(struct error){0});
    return explain(ref, "fetch", err);
}

void transfer_abandon_strays(const char *node, const Cube__BundleCopies *list)
{
    for (size_t i = 0; i < list->n_delivery_ids; i++) {
        Cube__Delivery stray = CUBE__DELIVERY__INIT;
        stray.id = list->delivery_ids[i];
        if (!claim_is_taken("delivery", stray.id))
            call(&(struct transfer){.node = node}, "Abandon", &stray, NULL, 0, &(struct error){0});
    }
}

bool transfer_deliver(const Cube__BundleRef *ref, const char *home, const char *node,
                      struct error *err)
{
    for (int round = 0;; round++) {
        /* Even so it may do: what the store lacks may be a file that the node has already. */
        bool whole = transfer_secure(ref, home, err);
        if (!whole && (index_state(ref) != INDEX_UNSURE || !index_check_store(err)))
            return false;
        if (deliver_bundle(ref, node, err))
            return true;
        if (!whole || round == MENDINGS_MAX || index_state(ref) != INDEX_UNSURE)
            return false;
    }
}
