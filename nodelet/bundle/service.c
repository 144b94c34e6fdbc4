#include "nodelet/bundle/service.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/bundle/object.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/bundle/folder.h"
#include "nodelet/bundle/known.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/machine/files.h"

enum {
    DELIVERY_ID_MAX = 64,
    STORE_TIMEOUT_MS = 30000,
};

struct delivery {
    char *id;
    char *folder; /* in HOME/node/scratch, which a new nodelet empties */
};

static struct table deliveries;

static void delivery_end(struct delivery *delivery)
{
    checkpoint_discard(delivery->folder);
    table_remove(&deliveries, delivery->id);
    free(delivery->folder);
    free(delivery->id);
    free(delivery);
}

/* Begins it if it is new. Good until the next wait. */
static struct delivery *delivery_of(const char *id, struct error *err)
{
    if (!text_is_name(id, DELIVERY_ID_MAX)) {
        error_format(err, ERROR_INVALID, "the request names no delivery");
        return NULL;
    }
    struct delivery *delivery = table_get(&deliveries, id);
    if (!delivery) {
        delivery = xnew(struct delivery);
        delivery->id = xstrdup(id);
        delivery->folder = paths_in_home("node/scratch/delivery-%s", id);
        table_put(&deliveries, id, delivery);
    }
    return delivery;
}

static char *delivery_path(const char *id, const char *path, struct error *err)
{
    const struct delivery *delivery = bundle_check_path(path, err) ? delivery_of(id, err) : NULL;
    return delivery ? xasprintf("%s/%s", delivery->folder, path) : NULL;
}

struct chunk_job {
    const char *path;
    const Cube__BundleChunk *chunk;
    ProtobufCBinaryData object;
};

static bool export_work(void *argument, struct error *err)
{
    struct chunk_job *job = argument;
    auto_close int fd = open(job->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", job->path);
    return chunk_export(fd, job->chunk, &job->object, err) || error_prefix(err, "%s", job->path);
}

/* A nodelet that restarted midway has only what came after. */
static bool check_arrived(const char *path, struct error *err)
{
    return file_exists(path) ||
           error_set(err, ERROR_UNAVAILABLE, "the node restarted during the transfer");
}

static bool import_work(void *argument, struct error *err)
{
    struct chunk_job *job = argument;
    if (!check_arrived(job->path, err))
        return false;
    auto_close int fd = open(job->path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", job->path);
    return chunk_import(fd, job->chunk, &job->object, err);
}

static struct object_request store_request(const char *method, const Cube__ChunkOrder *order)
{
    return (struct object_request){method, order->url, order->authorities,
                                   .timeout_ms = STORE_TIMEOUT_MS * time_scale()};
}

static bool serve_send(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    const Cube__ChunkOrder *order = request;
    if (!order->chunk)
        return error_set(err, ERROR_INVALID, "the request names no chunk");
    auto_free char *folder = bundle_folder(order->bundle, err);
    if (!folder || !bundle_check_path(order->path, err))
        return false;
    auto_free char *path = xasprintf("%s/%s", folder, order->path);
    struct chunk_job job = {.path = path, .chunk = order->chunk};
    if (!task_offload(export_work, &job, err))
        return false;
    auto_free __attribute__((unused)) uint8_t *owned = job.object.data;
    Cube__ChunkObject reply = CUBE__CHUNK_OBJECT__INIT;
    struct object_request put = store_request("PUT", order);
    reply.object = put.body = job.object;
    return *order->url ? object_call(&put, NULL, err) : rpc_reply(call, &reply);
}

static bool serve_receive(struct rpc_call *call, const void *request, void *context,
                          struct error *err)
{
    (void)call, (void)context;
    const Cube__ChunkOrder *order = request;
    if (!order->chunk)
        return error_set(err, ERROR_INVALID, "the request names no chunk");
    auto_free char *path = delivery_path(order->delivery_id, order->path, err);
    struct chunk_job job = {path, order->chunk, order->object};
    struct object_request get = store_request("GET", order);
    if (!path || (*order->url && !object_call(&get, &job.object, err)))
        return false;
    auto_free __attribute__((unused)) uint8_t *fetched = *order->url ? job.object.data : NULL;
    return task_offload(import_work, &job, err);
}

struct file_job {
    const Cube__BundleFile *file;
    char *path;
    bool sealed, present;
};

static bool offer_work(void *argument, struct error *err)
{
    struct file_job *job = argument;
    auto_free char *parent = xstrdup(job->path);
    if (!folder_make(dirname(parent), 0700, err))
        return false;
    job->present = job->sealed && known_link(job->file, job->path);
    if (job->present)
        return file_sync(parent, err);
    auto_close int fd = open(job->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* A program is run by a container's own users. */
    return (fd >= 0 && ftruncate(fd, (off_t)job->file->size) == 0 &&
            (!job->file->executable || fchmod(fd, 0755) == 0)) ||
           error_from_errno(err, "create %s", job->path);
}

static bool seal_work(void *argument, struct error *err)
{
    struct file_job *job = argument;
    auto_free char *parent = xstrdup(job->path);
    if (!bundle_check_file(job->file, err) || !check_arrived(job->path, err))
        return false;
    auto_close int fd = open(job->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_from_errno(err, "sync %s", job->path);
    if (job->sealed)
        known_add(fd, job->file);
    return file_sync(dirname(parent), err);
}

static bool work_on_file(struct rpc_call *call, const Cube__DeliveryFile *request,
                         bool (*work)(void *argument, struct error *err), struct error *err)
{
    if (!request->delivery || !request->delivery->bundle || !request->file)
        return error_set(err, ERROR_INVALID, "the request names no file");
    auto_free char *path = delivery_path(request->delivery->id, request->file->path, err);
    struct file_job job = {request->file, path, bundle_is_sealed(request->delivery->bundle), false};
    if (!path || !task_offload(work, &job, err))
        return false;
    Cube__BundlePresence reply = CUBE__BUNDLE_PRESENCE__INIT;
    reply.present = job.present;
    return work != offer_work || rpc_reply(call, &reply);
}

static bool serve_offer(struct rpc_call *call, const void *request, void *context,
                        struct error *err)
{
    (void)context;
    return work_on_file(call, request, offer_work, err);
}

static bool serve_seal(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    return work_on_file(call, request, seal_work, err);
}

static bool serve_abandon(struct rpc_call *call, const void *request, void *context,
                          struct error *err)
{
    (void)call, (void)context, (void)err;
    struct delivery *delivery = table_get(&deliveries, ((const Cube__Delivery *)request)->id);
    if (delivery)
        delivery_end(delivery);
    return true;
}

static bool check_whole(const Cube__Delivery *order, const char *folder, struct error *err)
{
    for (size_t i = 0; i < order->n_paths; i++) {
        auto_free char *path = xasprintf("%s/%s", folder, order->paths[i]);
        if (!check_arrived(path, err))
            return false;
    }
    return true;
}

static bool serve_install(struct rpc_call *call, const void *request, void *context,
                          struct error *err)
{
    const Cube__Delivery *order = request;
    const struct delivery *delivery = delivery_of(order->id, err);
    if (!delivery)
        return false;
    auto_free char *draft = xstrdup(delivery->folder);
    bool installed = check_whole(order, draft, err) && files_sync(draft, err) &&
                     bundle_install(order->bundle, draft, err);
    return serve_abandon(call, request, context, err) && installed;
}

static bool serve_pack(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)context;
    auto_message Cube__Bundle *bundle = bundle_pack(ref, err);
    return bundle && rpc_reply(call, bundle);
}

static bool serve_find(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)context;
    bool present;
    if (!bundle_find(ref, &present, err))
        return false;
    Cube__BundlePresence reply = CUBE__BUNDLE_PRESENCE__INIT;
    reply.present = present;
    return rpc_reply(call, &reply);
}

static bool serve_list(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)request, (void)context, (void)err;
    auto_message Cube__BundleCopies *list = bundle_list();
    const struct delivery *delivery;
    table_foreach (delivery, &deliveries)
        array_append(list->delivery_ids, list->n_delivery_ids, xstrdup(delivery->id));
    return rpc_reply(call, list);
}

static bool serve_drop(struct rpc_call *call, const void *ref, void *context, struct error *err)
{
    (void)call, (void)context;
    return bundle_drop(ref, err);
}

void bundles_serve(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {
        {"Pack", serve_pack},       {"Send", serve_send}, {"Offer", serve_offer},
        {"Receive", serve_receive}, {"Seal", serve_seal}, {"Install", serve_install},
        {"Abandon", serve_abandon}, {"Find", serve_find}, {"List", serve_list},
        {"Drop", serve_drop},
    };
    rpc_server_add(server, &cube__node_bundles__descriptor, methods, ARRAY_SIZE(methods), NULL);
}
