/* The replies to recent calls, so that a request which arrives twice runs once. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "common/base/table.h"
#include "proto/rpc.pb-c.h"

struct replay;

/* Zeroed is empty. It must last as long as the loop. */
struct replay_cache {
    struct table by_key;
    STAILQ_HEAD(, replay) by_age;
    size_t bytes;
    bool sweeping;
};

/* If a call with this key has run, returns a copy of its reply, after waiting for it if need be.
 * Otherwise returns NULL: the caller must run the call and then use replay_record. */
Cube__RpcReply *replay_find(struct replay_cache *cache, const char *key);
/* A failure goes to those already waiting and is then forgotten, so that a retry runs again. */
void replay_record(struct replay_cache *cache, const char *key, const Cube__RpcReply *reply);
