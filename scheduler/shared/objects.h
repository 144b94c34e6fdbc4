/* Where the shared store keeps its objects: a folder, or an S3-compatible server. */
#pragma once

#include "common/base/message.h"

/* The section [store]. */
struct objects_settings {
    const char *folder;
    const char *endpoint, *bucket, *prefix, *region, *access_key, *secret_key_file, *ca_file;
    bool path_style;
    int64_t keep_seconds, node_cache;
};

/* Keys are relative paths of letters, digits and '-'. All but `open` and `sign` wait. Being out of
 * reach is ERROR_UNAVAILABLE, and each error names the store. */
struct object_store {
    const char *kind;
    /* Checks the settings, and returns on the heap what tells this store from any other. Touches
     * nothing in the store. */
    char *(*open)(const struct objects_settings *settings, struct error *err);
    /* Atomic, and durable once it returns. */
    bool (*put)(const char *key, ProtobufCBinaryData object, struct error *err);
    /* Both fail with ERROR_NOT_FOUND if there is no such object. `object` is on the heap, with a
     * NUL after it. */
    bool (*get)(const char *key, ProtobufCBinaryData *object, struct error *err);
    bool (*find)(const char *key, struct error *err);
    /* Takes a missing one. */
    bool (*remove)(const char *key, struct error *err);
    /* Optional. A URL, on the heap, with which a node can make that one request itself, and the
     * authorities for it to trust. Otherwise the scheduler passes the bytes on. */
    char *(*sign)(const char *method, const char *key, const char **authorities);
};

extern const struct object_store object_store_folder, object_store_s3;

bool objects_configure(struct error *err);
const struct objects_settings *objects_settings(void);
const struct object_store *objects(void);
const char *objects_location(void);
/* Whether no store was set, so that it is a folder in the scheduler's own. */
bool objects_are_default(void);
