#include "nodelet/microvm/chain.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodelet/microvm/vmm.h"

enum {
    /* Bounds on what a VMM may claim. */
    MEMORY_LAYERS_MAX = 64,
    UNSEEN_SEALS_MAX = 1024,
    /* And on the files that it may have, since each can be as large as its disk or its memory. */
    UNLISTED_FILES_MAX = 8,
    LENT_LAYERS_MAX = 160, /* an honest one reads from up to 128, merged since or not */
    UNMERGED_LAYERS_MAX = 2 * CHAIN_DEPTH_MAX,
};

struct chain {
    char *folder;
    uint32_t disk_mb;
    Cube__MicrovmRecord *record;
    /* Held by whoever uses the record or changes the folder. */
    struct task_mutex mutex;
    bool merging, released;
    struct task_signal merged;
};

/* One checkpoint or merge, for the steps that run on a worker thread. */
struct job {
    struct chain *chain;
    const char *target;
    const Cube__VmmSaved *saved;
    uint64_t added;
    Cube__MicrovmFile *merged;
};

struct chain *chain_new(const struct machine *machine, Cube__MicrovmRecord *record)
{
    struct chain *chain = xnew(struct chain);
    chain->folder = xstrdup(machine->folder);
    chain->disk_mb = machine->resources.disk_mb;
    chain->record = record;
    free(take_pointer(&record->state.data));
    record->state.len = 0;
    /* A later checkpoint has other pages free, so its copies will not write these same ones. */
    if (record->working_set)
        record->working_set->n_written = 0;
    return chain;
}

void chain_release(struct chain *chain)
{
    if (!chain)
        return;
    chain->released = true;
    if (chain->merging)
        return;
    message_free(chain->record);
    free(chain->folder);
    free(chain);
}

size_t chain_merge_start(struct file_list disk)
{
    uint64_t run = 0;
    size_t start = disk.count;
    while (start > 0 && (start > CHAIN_MERGE_DEPTH / 2 || disk.files[start - 1]->size <= run))
        run += disk.files[--start]->size;
    return start;
}

/* A merged layer has another name until it is listed, or a checkpoint's sweep would remove it. */
static char *merge_folder(const struct chain *chain)
{
    return xasprintf("%s/merge", chain->folder);
}

/* Nothing may be added to the folder of a machine that has ended, which is being removed. */
static bool check_wanted(const struct chain *chain, struct error *err)
{
    return !chain->released || error_set(err, ERROR_CANCELLED, "the machine has ended");
}

static bool store_merged(void *argument, struct error *err)
{
    struct job *job = argument;
    return record_store_file(job->merged, FILE_DISK, job->target, err);
}

static bool list_merged(struct job *job, size_t start, size_t count, struct error *err)
{
    Cube__MicrovmRecord *record = job->chain->record;
    char from[PATH_MAX], to[PATH_MAX];
    task_mutex_hold(&job->chain->mutex);
    if (!check_wanted(job->chain, err))
        return false;
    if (rename(record_path(from, job->target, FILE_DISK, job->merged->id),
               record_path(to, job->chain->folder, FILE_DISK, job->merged->id)) < 0)
        return error_from_errno(err, "move the merged layer");
    for (size_t i = start; i < start + count; i++)
        message_free(record->disk[i]);
    record->disk[start] = take_pointer(&job->merged);
    memmove(record->disk + start + 1, record->disk + start + count,
            (record->n_disk - start - count) * sizeof(*record->disk));
    record->n_disk -= count - 1;
    return true;
}

/* Opens the merged layer's file, and then those of the layers from `start` on. */
static bool open_merge(struct job *job, struct fd_list *files, size_t *start, struct error *err)
{
    struct chain *chain = job->chain;
    task_mutex_hold(&chain->mutex);
    if (!check_wanted(chain, err) || !tree_remove(job->target, err))
        return false;
    if (mkdir(job->target, 0700) < 0)
        return error_from_errno(err, "make %s", job->target);
    if (!fd_list_add(files, record_create(job->target, FILE_DISK, job->merged->id, err), NULL))
        return false;
    struct file_list disk = record_list(chain->record, FILE_DISK);
    *start = chain_merge_start(disk);
    for (size_t i = *start; i < disk.count; i++) {
        /* The merged layer's checksum would cover whatever a failed sync had lost. */
        if (!disk.files[i]->stored)
            return error_set(err, ERROR_CONFLICT, "a layer has yet to be synced");
        if (!fd_list_add(files, record_open(chain->folder, FILE_DISK, disk.files[i]->id, err),
                         NULL))
            return false;
    }
    return true;
}

/* The VMM is not told: what it has open reads the same. Checkpoints may add layers meanwhile, and
 * the next of them saves the shorter list. */
static bool merge_into(struct job *job, struct error *err)
{
    auto_cleanup(fd_list_close) struct fd_list files = {0};
    size_t start;
    if (!open_merge(job, &files, &start, err))
        return false;
    size_t count = files.count - 1;
    char argument[32];
    text_format(argument, sizeof(argument), "%zu:%u", count, job->chain->disk_mb);
    bool merged = vmm_run_tool("merge", argument, files.fds, files.count, err);
    fd_list_close(&files); /* a layer that is open for writing would be copied */
    return merged && task_offload(store_merged, job, err) && list_merged(job, start, count, err);
}

static void merge(void *argument)
{
    struct chain *chain = argument;
    auto_free char *folder = merge_folder(chain);
    struct job job = {
        .chain = chain, .target = folder, .merged = record_file_new(record_random_id())};
    struct error err;
    if (!merge_into(&job, &err) && !chain->released)
        log_warn("merge the disk layers of %s: %s", chain->folder, err.message);
    tree_remove(folder, NULL);
    message_free(job.merged);
    chain->merging = false;
    task_signal_notify(&chain->merged);
    if (chain->released)
        chain_release(chain);
}

static void start_merge(struct chain *chain)
{
    if (chain->merging || chain->record->n_disk < CHAIN_MERGE_DEPTH)
        return;
    chain->merging = true;
    task_start(merge, chain);
}

static Cube__VmmReply *ask_to_save(struct chain *chain, const struct machine *machine,
                                   const struct checkpoint_request *request, struct error *err)
{
    uint64_t stored[MEMORY_LAYERS_MAX];
    Cube__VmmSave save = CUBE__VMM_SAVE__INIT;
    save.disk_top = record_random_id();
    save.memory_layer = record_random_id();
    save.files_only = request->files_only;
    save.stay_stopped = request->stay_stopped;
    save.stored_memory_layers = stored;
    for (size_t i = 0; i < MIN(chain->record->n_memory, MEMORY_LAYERS_MAX); i++) {
        if (chain->record->memory[i]->stored)
            stored[save.n_stored_memory_layers++] = chain->record->memory[i]->id;
    }
    Cube__VmmRequest call = CUBE__VMM_REQUEST__INIT;
    call.action_case = CUBE__VMM_REQUEST__ACTION_SAVE;
    call.save = &save;

    auto_cleanup(fd_list_close) struct fd_list files = {0};
    Cube__VmmReply *reply = NULL;
    if (fd_list_add(&files, record_create(chain->folder, FILE_DISK, save.disk_top, err), NULL) &&
        (save.files_only ||
         fd_list_add(&files, record_create(chain->folder, FILE_MEMORY, save.memory_layer, err),
                     NULL)))
        reply = vmm_call(machine, &call, files.fds, files.count, err);
    fd_list_close(&files);
    /* It may be what filled the disk. The new top stays, since the VMM may have moved on to it. */
    if (!reply)
        record_remove_file(chain->folder, FILE_MEMORY, save.memory_layer);
    return reply;
}

/* Whether each is a file that the VMM was given, and is named once. A disk layer is new, too. */
static bool are_layers(const struct chain *chain, enum file_kind kind, const uint64_t *ids,
                       size_t from, size_t to)
{
    char path[PATH_MAX];
    for (size_t i = from; i < to; i++) {
        for (size_t j = from; j < i; j++)
            if (ids[j] == ids[i])
                return false;
        if ((kind == FILE_DISK && record_find(chain->record, kind, ids[i])) ||
            !file_exists(record_path(path, chain->folder, kind, ids[i])))
            return false;
    }
    return true;
}

/* One may have failed to sync, which Linux reports only once. The VMM writes its pages again. */
static void forget_unstored_memory(Cube__MicrovmRecord *record)
{
    size_t kept = 0;
    for (size_t i = 0; i < record->n_memory; i++) {
        if (record->memory[i]->stored)
            record->memory[kept++] = record->memory[i];
        else
            message_free(record->memory[i]);
    }
    record->n_memory = kept;
}

static bool note_layers(struct chain *chain, const Cube__VmmSaved *saved, bool files_only,
                        struct error *err)
{
    Cube__MicrovmRecord *record = chain->record;
    if (!saved || saved->n_memory_layers > MEMORY_LAYERS_MAX ||
        (saved->state.len == 0) != files_only ||
        saved->n_sealed_disk_layers - record->seals_seen > UNSEEN_SEALS_MAX ||
        !are_layers(chain, FILE_DISK, saved->sealed_disk_layers, record->seals_seen,
                    saved->n_sealed_disk_layers) ||
        !are_layers(chain, FILE_MEMORY, saved->memory_layers, 0, saved->n_memory_layers))
        return error_set(err, ERROR_INTERNAL, "the VMM's account of its layers makes no sense");
    while (record->seals_seen < saved->n_sealed_disk_layers)
        array_append(record->disk, record->n_disk,
                     record_file_new(saved->sealed_disk_layers[record->seals_seen++]));
    if (files_only) {
        forget_unstored_memory(record);
        return true;
    }
    Cube__MicrovmFile **memory = NULL;
    size_t count = 0;
    for (size_t i = 0; i < saved->n_memory_layers; i++) {
        Cube__MicrovmFile *known = record_find(record, FILE_MEMORY, saved->memory_layers[i]);
        array_append(memory, count,
                     known ? message_copy(known) : record_file_new(saved->memory_layers[i]));
    }
    while (record->n_memory > 0)
        message_free(record->memory[--record->n_memory]);
    free(record->memory);
    record->memory = memory;
    record->n_memory = count;
    return true;
}

/* Has the VMM give up writing to the layers that it has sealed, which saves copying them. One of an
 * earlier release does not know how. Any other's failure is the save's, or the originals would
 * count against it for good. */
static bool reopen_sealed(const struct chain *chain, const struct machine *machine,
                          struct error *err)
{
    Cube__VmmRequest call = CUBE__VMM_REQUEST__INIT;
    call.action_case = CUBE__VMM_REQUEST__ACTION_REOPEN;
    call.reopen = true;
    for (size_t i = 0; i < chain->record->n_disk; i++) {
        const Cube__MicrovmFile *layer = chain->record->disk[i];
        if (layer->stored)
            continue;
        auto_close int fd = record_lend(chain->folder, layer->id, err);
        auto_message Cube__VmmReply *reply = fd < 0 ? NULL : vmm_call(machine, &call, &fd, 1, err);
        if (!reply)
            return !chain->record->lists_layers;
    }
    return true;
}

static bool store_layers(void *argument, struct error *err)
{
    struct job *job = argument;
    const char *folder = job->chain->folder;
    Cube__MicrovmRecord *record = job->chain->record;
    if (record_store(record, folder, &job->added, err))
        return record_save(record, folder, false, err);
    /* So that the next nodelet knows of a sync that failed. */
    record_save(record, folder, false, &(struct error){0});
    return false;
}

static bool store_leftovers(struct chain *chain, const struct machine *machine, struct error *err)
{
    task_mutex_hold(&chain->mutex);
    forget_unstored_memory(chain->record);
    return reopen_sealed(chain, machine, err) &&
           task_offload(store_layers, &(struct job){.chain = chain}, err);
}

/* A machine that is about to end would take its merge with it, so then the checkpoint waits too. A
 * layer that a failed save has left is reopened and synced first; neither can be once it is merged.
 */
static bool shorten(struct chain *chain, const struct machine *machine, bool last,
                    struct error *err)
{
    if (chain->record->n_disk < (last ? CHAIN_MERGE_DEPTH : CHAIN_DEPTH_MAX))
        return true;
    if (!store_leftovers(chain, machine, err))
        return false;
    start_merge(chain);
    while (chain->merging)
        task_signal_wait(&chain->merged, TASK_FOREVER);
    return true;
}

/* The machine's own record is saved before any file that the old one lists is removed. */
static bool store_and_sweep(void *argument, struct error *err)
{
    struct job *job = argument;
    if (!store_layers(job, err))
        return false;
    record_sweep(job->chain->record, job->chain->folder, job->saved->disk_top);
    return true;
}

static bool publish(void *argument, struct error *err)
{
    struct job *job = argument;
    const char *folder = job->chain->folder;
    if (!store_and_sweep(job, err))
        return false;
    Cube__MicrovmRecord checkpoint = *job->chain->record;
    checkpoint.seals_seen = 0;
    checkpoint.lists_layers = false;
    checkpoint.envd_version = (char *)"";
    checkpoint.state = job->saved->state;
    if (checkpoint.state.len == 0)
        checkpoint.n_memory = 0;
    return record_link(&checkpoint, folder, job->target, err) &&
           record_save(&checkpoint, job->target, true, err);
}

/* Takes up the layers that failed saves have left, and removes those that have been merged. */
static bool catch_up(struct job *job, const struct machine *machine, struct error *err)
{
    Cube__VmmRequest call = CUBE__VMM_REQUEST__INIT;
    call.action_case = CUBE__VMM_REQUEST__ACTION_DISK_LAYERS;
    call.disk_layers = true;
    auto_message Cube__VmmReply *reply = vmm_call(machine, &call, NULL, 0, err);
    if (!reply || !note_layers(job->chain, reply->saved, true, err) ||
        !reopen_sealed(job->chain, machine, err))
        return false;
    job->saved = reply->saved;
    return task_offload(store_and_sweep, job, err);
}

static bool has_few_strays(const struct chain *chain)
{
    struct record_strays strays = record_count_strays(chain->record, chain->folder);
    return strays.unlisted < UNLISTED_FILES_MAX && strays.lent < LENT_LAYERS_MAX;
}

/* Each save hands the VMM new files. One that has been taken over would keep and fill them. */
static bool check_files_held(struct job *job, const struct machine *machine, struct error *err)
{
    const struct chain *chain = job->chain;
    if (chain->record->n_disk >= UNMERGED_LAYERS_MAX)
        return error_set(err, ERROR_INTERNAL, "its disk has %zu layers that could not be merged",
                         chain->record->n_disk);
    if (!chain->record->lists_layers || has_few_strays(chain))
        return true;
    return catch_up(job, machine, err) &&
           (has_few_strays(chain) ||
            error_set(err, ERROR_INTERNAL, "the VMM keeps files that it was to give up"));
}

bool chain_checkpoint(struct chain *chain, const struct machine *machine,
                      const struct checkpoint_request *request, uint64_t *size, struct error *err)
{
    if (!shorten(chain, machine, request->stay_stopped, err))
        return false;
    task_mutex_hold(&chain->mutex);
    struct job job = {.chain = chain, .target = request->folder};
    if (!check_files_held(&job, machine, err))
        return false;
    auto_message Cube__VmmReply *reply = ask_to_save(chain, machine, request, err);
    if (!reply || !note_layers(chain, reply->saved, request->files_only, err) ||
        !reopen_sealed(chain, machine, err))
        return false;
    job.saved = reply->saved;
    if (!task_offload(publish, &job, err))
        return false;
    *size = job.added;
    if (!request->stay_stopped)
        start_merge(chain);
    return true;
}
