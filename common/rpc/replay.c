#include "common/rpc/replay.h"

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/loop/task.h"

#define CACHE_BYTES_MAX (16 * MIB)

enum {
    REMEMBER_MS = 60000,
    SWEEP_MS = 5000,
    ENTRY_OVERHEAD = 256
};

struct replay {
    STAILQ_ENTRY(replay) by_age;
    char *key;
    Cube__RpcReply *reply;
    struct task_signal recorded;
    int64_t expiry;
    size_t bytes, references;
};

static void release(struct replay *replay)
{
    if (--replay->references)
        return;
    message_free(replay->reply);
    free(replay->key);
    free(replay);
}

static void forget(struct replay_cache *cache, struct replay *replay)
{
    table_remove(&cache->by_key, replay->key);
    cache->bytes -= replay->bytes;
    release(replay);
}

static void forget_old(struct replay_cache *cache)
{
    struct replay *oldest;
    while ((oldest = STAILQ_FIRST(&cache->by_age)) &&
           (cache->bytes > CACHE_BYTES_MAX || deadline_left(oldest->expiry) == 0)) {
        STAILQ_REMOVE_HEAD(&cache->by_age, by_age);
        forget(cache, oldest);
    }
}

/* For when no more calls come. */
static void sweep(void *argument)
{
    struct replay_cache *cache = argument;
    while (!STAILQ_EMPTY(&cache->by_age)) {
        task_sleep(SWEEP_MS);
        forget_old(cache);
    }
    cache->sweeping = false;
}

Cube__RpcReply *replay_find(struct replay_cache *cache, const char *key)
{
    forget_old(cache);
    struct replay *replay = table_get(&cache->by_key, key);
    if (!replay) {
        replay = xnew(struct replay);
        *replay = (struct replay){.key = xstrdup(key), .references = 1};
        table_put(&cache->by_key, key, replay);
        return NULL;
    }
    replay->references++;
    while (!replay->reply)
        task_signal_wait(&replay->recorded, TASK_FOREVER);
    Cube__RpcReply *copy = message_copy(replay->reply);
    release(replay);
    return copy;
}

void replay_record(struct replay_cache *cache, const char *key, const Cube__RpcReply *reply)
{
    struct replay *replay = table_get(&cache->by_key, key);
    replay->reply = message_copy(reply);
    task_signal_notify(&replay->recorded);
    if (reply->code) {
        forget(cache, replay);
        return;
    }
    replay->expiry = deadline_after(REMEMBER_MS);
    replay->bytes = ENTRY_OVERHEAD + 2 * strlen(key) + reply->body.len;
    cache->bytes += replay->bytes;
    if (STAILQ_EMPTY(&cache->by_age))
        STAILQ_INIT(&cache->by_age);
    STAILQ_INSERT_TAIL(&cache->by_age, replay, by_age);
    if (!cache->sweeping)
        task_start(sweep, cache);
    cache->sweeping = true;
}
