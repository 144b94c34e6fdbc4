#include "nodelet/volume/service.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/channel/channel.h"
#include "common/cluster/stream.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "nodelet/door/links.h"
#include "nodelet/volume/files.h"
#include "nodelet/volume/image.h"

#define SOCKET "run/volumes.sock"

enum {
    OPERATION_SIZE_MAX = 64 << 10,
    STALL_MS = 600000
};

struct transfer {
    int file;
    void *data;
    size_t size;
    uint64_t offset;
};

static bool read_block(void *argument, struct error *err)
{
    const struct transfer *transfer = argument;
    return file_read_at(transfer->file, transfer->data, transfer->size, transfer->offset) ||
           error_from_errno(err, "read the file");
}

static bool write_block(void *argument, struct error *err)
{
    const struct transfer *transfer = argument;
    return file_write_all(transfer->file, transfer->data, transfer->size) ||
           error_from_errno(err, "write to the volume");
}

static bool take_chunk(const void *data, size_t size, void *job, struct error *err)
{
    struct transfer transfer = {((struct volume_job *)job)->file, (void *)data, size, 0};
    return task_offload(write_block, &transfer, err);
}

static void send_file(int fd, int file, uint64_t size)
{
    struct error err;
    auto_free void *block = xmalloc(CHANNEL_CHUNK_MAX);
    struct transfer transfer = {.file = file, .data = block};
    bool sent = true;
    for (; sent && transfer.offset < size; transfer.offset += transfer.size) {
        transfer.size = MIN(size - transfer.offset, CHANNEL_CHUNK_MAX);
        sent = task_offload(read_block, &transfer, &err) &&
               channel_send(fd, block, transfer.size, STALL_MS, &err);
    }
    channel_send_end(fd, sent ? NULL : &err, STALL_MS, NULL);
}

static bool send_result(int fd, const Cube__VolumeResult *result, const struct error *failure)
{
    Cube__VolumeResult refusal = CUBE__VOLUME_RESULT__INIT;
    if (failure) {
        refusal.code = failure->code;
        refusal.message = (char *)failure->message;
    }
    return stream_write_message(fd, failure ? &refusal : result, STALL_MS, NULL);
}

static bool open_folders(struct volume_job *job, const struct volume_image *image,
                         struct error *err)
{
    job->root = open(image->content, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    job->scratch = open(image->scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (job->root >= 0 && job->scratch >= 0) ||
           error_from_errno(err, "open volume %s", image->id);
}

/* Closing a large file that has no name frees its blocks, which takes a while. */
static bool close_file(void *file, struct error *err)
{
    (void)err;
    close_fd(file);
    return true;
}

static struct volume_image *open_for_client(const char *id, struct error *err)
{
    if (!volume_image_is_leaving(id))
        return volume_image_open(id, err);
    error_format(err, ERROR_UNAVAILABLE, "volume %s is moving to another node", id);
    return NULL;
}

static void serve_content(int connection, const struct peer *gateway, void *unused)
{
    (void)gateway, (void)unused;
    struct error err;
    auto_close int fd = connection;
    auto_message Cube__VolumeOperation *operation = stream_read_message(
        fd, &cube__volume_operation__descriptor, OPERATION_SIZE_MAX, STALL_MS, &err);
    auto_volume_image struct volume_image *image =
        operation ? open_for_client(operation->volume_id, &err) : NULL;
    if (!image) {
        send_result(fd, NULL, &err);
        return;
    }
    struct volume_job job = {
        .operation = operation, .file = -1, .result = xnew(Cube__VolumeResult)};
    cube__volume_result__init(job.result);
    bool good = open_folders(&job, image, &err) && task_offload(volume_files_begin, &job, &err);
    bool goes_on = send_result(fd, job.result, good ? NULL : &err) && good;
    if (goes_on && operation->kind == CUBE__VOLUME_OPERATION__KIND__READ)
        send_file(fd, job.file, (uint64_t)job.result->entries[0]->size);
    if (goes_on && operation->kind == CUBE__VOLUME_OPERATION__KIND__WRITE) {
        good = channel_receive(fd, take_chunk, &job, STALL_MS, &err) &&
               task_offload(volume_files_commit, &job, &err);
        /* A failed upload's space is free again by the time the client hears of it. */
        task_offload(close_file, &job.file, NULL);
        send_result(fd, job.result, good ? NULL : &err);
    }
    close_fd(&job.file);
    close_fd(&job.root);
    close_fd(&job.scratch);
    message_free(job.result);
}

static bool create(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)call, (void)context;
    const Cube__Volume *volume = request;
    return volume_image_create(volume->id, volume->size_mib, err);
}

static bool destroy(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)call, (void)context;
    return volume_image_delete(((const Cube__Volume *)request)->id, err);
}

static bool locate(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context, (void)err;
    volume_image_stay(((const Cube__Volume *)request)->id);
    auto_free char *path = paths_in_home(SOCKET);
    Cube__VolumeLocation location = CUBE__VOLUME_LOCATION__INIT;
    location.socket = path;
    return rpc_reply(call, &location);
}

bool volumes_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Create", create}, {"Delete", destroy}, {"Locate", locate}};
    volume_images_unmount();
    links_door_offer(DOOR_VOLUMES, serve_content, NULL);
    if (!cluster_stream_serve("volumes", serve_content, NULL, err))
        return false;
    rpc_server_add(server, &cube__node_volumes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
