/* What the shared store holds, in the scheduler's database: bundles, which have files, which have
 * chunks. A chunk is listed before it is sent and until it has been removed, so collection needs no
 * listing of the store and never meets a transfer. Changes wait, and reads do not. */
#pragma once

#include "common/bundle/manifest.h"

enum index_state {
    INDEX_ABSENT,
    /* Its manifest is here, and some of its chunks may not be in the store. */
    INDEX_UNSURE,
    INDEX_SENT,
};

bool index_open(struct error *err);
/* An object's key, on the heap. Clusters that share a store keep apart by its first part. */
char *index_key(const char *name);
char *index_chunk_key(const char *digest);

/* Fails at once, with the cause, unless the store answers and is the one that the index is about.
 * A store in a new place is taken on, and everything is then unsure. Waits. */
bool index_check_store(struct error *err);

enum index_state index_state(const Cube__BundleRef *ref);
/* Makes it unsure, in place of any of that name. */
bool index_add(const Cube__BundleRef *ref, const Cube__Bundle *bundle, struct error *err);
/* With its chunks, on the heap; or NULL. */
Cube__Bundle *index_load(const Cube__BundleRef *ref, struct error *err);
/* Every chunk of it has been seen in the store. */
bool index_set_sent(const Cube__BundleRef *ref, struct error *err);
bool index_forget(const Cube__BundleRef *ref, struct error *err);
/* The references of them all. */
Cube__BundleCopies *index_list(struct error *err);

/* Whether this process has seen all its chunks in the store. What an earlier one saw does not
 * count, since the database may have been restored. */
bool index_file_is_sent(const char *digest);
bool index_chunk_is_damaged(const char *digest);
/* A damaged or missing chunk makes the bundles that have it unsure, until it is sent again. */
bool index_set_damaged(const char *digest, bool damaged, struct error *err);

/* Removes the chunks that no bundle has had for [store] keep_seconds. */
bool index_collect(struct error *err);
/* Fills in the counts of bundles, chunks and bytes. */
bool index_count(Cube__SharedStoreStatus *status, struct error *err);
