#include "nodelet/build/upload.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/build/cache.h"
#include "nodelet/build/settings.h"

enum {
    ATTEMPT_ID_MAX = 32,
    ATTEMPTS_MAX = 64, /* at once, a team */
    ATTEMPT_IDLE_MS = 10 * 60 * 1000,
};

/* An upload in progress. Its file is among the builds' scratch folders. */
struct attempt {
    char id[ATTEMPT_ID_MAX + 1];
    char *team, *path;
    uint64_t size;
    int64_t heard_at;
};

static struct table attempts;

static void key_of(const char *team, const char *hash, char key[DIGEST_TEXT_SIZE])
{
    struct digest *digest = cache_key_new(team, "upload");
    digest_add_text(digest, hash);
    digest_finish(digest, key);
}

bool upload_take(const char *team, const char *hash, const char *path, struct error *err)
{
    char key[DIGEST_TEXT_SIZE];
    key_of(team, hash, key);
    auto_message Cube__BuildCacheEntry *entry = cache_take(key, path);
    return entry || error_set(err, ERROR_INVALID, "the files %.128s were not uploaded", hash);
}

static bool handle_find(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context, (void)err;
    const Cube__TemplateUploadQuery *query = message;
    Cube__TemplateUploadTicket ticket = CUBE__TEMPLATE_UPLOAD_TICKET__INIT;
    ticket.present = upload_take(query->team, query->hash, NULL, NULL);
    return rpc_reply(call, &ticket);
}

static void drop(struct attempt *attempt)
{
    unlink(attempt->path);
    free(attempt->path);
    free(attempt->team);
    free(attempt);
}

static struct attempt *begin(const Cube__TemplateUploadChunk *chunk, struct error *err)
{
    size_t running = 0;
    struct attempt *attempt;
    table_foreach (attempt, &attempts) {
        if (clock_monotonic_ms() - attempt->heard_at > ATTEMPT_IDLE_MS)
            drop(table_remove(&attempts, attempt->id));
        else
            running += text_equal(attempt->team, chunk->team);
    }
    if (running >= ATTEMPTS_MAX) {
        error_format(err, ERROR_QUOTA, "the team has %d uploads in progress", ATTEMPTS_MAX);
        return NULL;
    }
    if (cache_excess() > (uint64_t)build_settings.layer_size) {
        error_format(err, ERROR_NO_SPACE, "recent uploads have filled the node's build cache");
        return NULL;
    }
    attempt = xnew(struct attempt);
    text_copy(attempt->id, sizeof attempt->id, chunk->attempt);
    attempt->team = xstrdup(chunk->team);
    attempt->path = paths_in_home("node/builds/upload-%s", attempt->id);
    return attempt;
}

struct writing {
    const char *path;
    const Cube__TemplateUploadChunk *chunk;
};

static bool write_chunk(void *argument, struct error *err)
{
    const struct writing *writing = argument;
    const Cube__TemplateUploadChunk *chunk = writing->chunk;
    auto_close int fd = open(writing->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return (fd >= 0 && file_write_at(fd, chunk->data.data, chunk->data.len, chunk->offset) &&
            (!chunk->last || fsync(fd) == 0)) ||
           error_from_errno(err, "store an upload");
}

static bool take_chunk(struct attempt *attempt, const Cube__TemplateUploadChunk *chunk,
                       struct error *err)
{
    if (chunk->offset != attempt->size)
        return error_set(err, ERROR_UNAVAILABLE, "the upload was interrupted");
    attempt->size += chunk->data.len;
    if (attempt->size > (uint64_t)build_settings.layer_size)
        return error_set(err, ERROR_TOO_LARGE, "the upload is over the limit of %lld MiB",
                         (long long)build_settings.layer_size >> 20);
    if (!task_offload(write_chunk, &(struct writing){attempt->path, chunk}, err))
        return false;
    if (!chunk->last)
        return true;

    char key[DIGEST_TEXT_SIZE];
    key_of(chunk->team, chunk->hash, key);
    Cube__BuildCacheEntry entry = CUBE__BUILD_CACHE_ENTRY__INIT;
    entry.upload = true;
    return cache_put(key, &entry, attempt->path, err);
}

static bool handle_upload(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)call, (void)context;
    const Cube__TemplateUploadChunk *chunk = message;
    if (!text_is_name(chunk->attempt, ATTEMPT_ID_MAX))
        return error_set(err, ERROR_INVALID, "the upload has no id");
    /* It is out of the table while this waits, so nothing else can free it. */
    struct attempt *attempt = table_remove(&attempts, chunk->attempt);
    if (!attempt && !(attempt = begin(chunk, err)))
        return false;
    bool taken = chunk->abort || take_chunk(attempt, chunk, err);
    if (taken && !chunk->abort && !chunk->last) {
        attempt->heard_at = clock_monotonic_ms();
        table_put(&attempts, attempt->id, attempt);
        return true;
    }
    drop(attempt);
    cache_collect();
    return taken;
}

void upload_serve(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {
        {"FindUpload", handle_find},
        {"Upload", handle_upload},
    };
    rpc_server_add(server, &cube__builder__descriptor, methods, ARRAY_SIZE(methods), NULL);
}
