/* The layers of a running microVM: it seals them into checkpoints, and keeps the disk's chain
 * short. The machine's folder always has a record of them, from which a later nodelet goes on. */
#pragma once

#include "nodelet/backend/backend.h"
#include "nodelet/microvm/record.h"

enum {
    /* From this many disk layers on, some are merged in the background. */
    CHAIN_MERGE_DEPTH = 16,
    /* From this many on, a checkpoint waits for that. */
    CHAIN_DEPTH_MAX = 48,
};

struct chain;

/* Takes the record of the files in the machine's folder. */
struct chain *chain_new(const struct machine *machine, Cube__MicrovmRecord *record);
/* Takes NULL. Does not wait for a merge, which ends by itself. */
void chain_release(struct chain *chain);

/* The backend's `checkpoint`, but that a failure may leave the guest stopped. Waits. */
bool chain_checkpoint(struct chain *chain, const struct machine *machine,
                      const struct checkpoint_request *request, uint64_t *size, struct error *err);

/* Where the run of newest layers starts that is best merged: it takes in an older layer while that
 * is no larger than the run, so each byte is copied a logarithmic number of times. */
size_t chain_merge_start(struct file_list disk);
