/* A checkpoint is a folder that stands alone: the backend's files and a manifest. It is written
 * under HOME/node/scratch and renamed into place, so it is either whole or absent. A snapshot, a
 * paused sandbox and a booted template are each one of these. Every call that can fail waits. */
#pragma once

#include "nodelet/backend/backend.h"
#include "proto/node_store.pb-c.h"

enum {
    CHECKPOINT_ID_MAX = 64
};

/* Clears away what an earlier nodelet left half-done. */
bool checkpoint_setup(struct error *err);

/* Saves the machine as request->folder, which must not exist, durably. On failure there is no such
 * folder and the machine runs on. Returns the manifest, which the caller frees. */
Cube__StoredCheckpoint *checkpoint_save(struct machine *machine, const Cube__StoredLaunch *launch,
                                        const struct checkpoint_request *request,
                                        struct error *err);
/* Lets a machine that `request` left stopped run on. */
void checkpoint_abandon(struct machine *machine, const struct checkpoint_request *request);

/* The manifest, which the caller frees. NULL if it is missing, damaged or of another backend. */
Cube__StoredCheckpoint *checkpoint_load(const char *folder, struct error *err);
struct machine *checkpoint_start(const char *folder, const Cube__StoredCheckpoint *manifest,
                                 struct error *err);

/* Removes any folder all at once, and frees its space later. Does not wait. */
void checkpoint_discard(const char *folder);
/* Waits until that space is free. */
void checkpoint_drain(void);

/* Where the checkpoint that the scheduler calls `id` is, on the heap. NULL if it is not an id. */
char *checkpoint_folder(const char *id, struct error *err);
/* The ids of those that exist. The caller frees each and the array. */
char **checkpoint_list(size_t *count);
