/* The microvm backend: each machine is a cube-vmm process. */
#include "nodelet/backend/backend.h"

#include "common/base/alloc.h"
#include "common/base/cpu.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodelet/machine/programs.h"
#include "nodelet/microvm/boot.h"
#include "nodelet/microvm/chain.h"
#include "nodelet/microvm/lesson.h"
#include "nodelet/microvm/vmm.h"
#include "nodelet/volume/export.h"

/* Fills a machine's folder, on a worker thread. */
struct preparation {
    const struct machine_source *source;
    const char *folder;
    Cube__MicrovmRecord *record;
};

static bool probe(struct error *err)
{
    if (!cpu_offers_kvm())
        return error_set(err, ERROR_UNSUPPORTED,
                         "this host has no KVM: its CPU must show vmx or svm (see the firmware's "
                         "settings, or nested virtualisation), and /dev/kvm must be there");
    if (geteuid() != 0)
        return error_set(err, ERROR_UNSUPPORTED, "microVMs need root, to put each in a jail");
    return boot_probe(err);
}

static bool lay_out_programs(const struct preparation *job, struct error *err)
{
    return program_lay_out(PROGRAM_KERNEL, job->source->checkpoint, job->folder, err) &&
           program_lay_out(PROGRAM_AGENT, job->source->checkpoint, job->folder, err);
}

static bool prepare_from_checkpoint(void *argument, struct error *err)
{
    struct preparation *job = argument;
    const char *checkpoint = job->source->checkpoint;
    job->record = record_load(checkpoint, err);
    if (!job->record || !record_verify(job->record, checkpoint, err) ||
        !record_link(job->record, checkpoint, job->folder, err))
        return false;
    job->record->lists_layers = true;
    Cube__MicrovmRecord own = *job->record;
    own.state.len = 0;
    return lay_out_programs(job, err) && record_save(&own, job->folder, false, err);
}

static bool prepare_from_layers(void *argument, struct error *err)
{
    struct preparation *job = argument;
    for (size_t i = 0; i < job->source->layer_count; i++) {
        char path[PATH_MAX];
        Cube__MicrovmFile *image = record_file_new(i);
        array_append(job->record->images, job->record->n_images, image);
        if (!record_link_file(job->source->layers[i], record_path(path, job->folder, FILE_IMAGE, i),
                              err))
            return false;
    }
    return lay_out_programs(job, err) && record_save(job->record, job->folder, false, err);
}

static bool prepare(struct preparation *job, uint32_t disk_mb, struct error *err)
{
    if (job->source->checkpoint)
        return task_offload(prepare_from_checkpoint, job, err);
    job->record = record_new();
    job->record->lists_layers = true;
    Cube__MicrovmFile *empty = record_file_new(record_random_id());
    array_append(job->record->disk, job->record->n_disk, empty);
    return boot_make_disk(job->folder, empty->id, disk_mb, err) &&
           task_offload(prepare_from_layers, job, err);
}

static bool start(struct machine *machine, const struct machine_source *source, struct error *err)
{
    struct preparation job = {.source = source, .folder = machine->folder};
    bool prepared = prepare(&job, machine->resources.disk_mb, err);
    auto_message Cube__MicrovmRecord *record = job.record;
    if (!prepared || !vmm_start(machine, record, source->rehearsal, err))
        return false;
    machine->memory_restored = record->state.len > 0;
    if (text_is_name(record->envd_version, sizeof machine->envd_version - 1))
        text_copy(machine->envd_version, sizeof machine->envd_version, record->envd_version);
    machine->backend_state = chain_new(machine, take_pointer(&record));
    return true;
}

static bool adopt(struct machine *machine, struct error *err)
{
    Cube__MicrovmRecord *record = record_load(machine->folder, err);
    if (record)
        machine->backend_state = chain_new(machine, record);
    return record != NULL;
}

static void release(struct machine *machine)
{
    chain_release(take_pointer(&machine->backend_state));
}

static bool proceed(struct machine *machine, struct error *err)
{
    Cube__VmmRequest request = CUBE__VMM_REQUEST__INIT;
    request.action_case = CUBE__VMM_REQUEST__ACTION_PROCEED;
    request.proceed = true;
    auto_message Cube__VmmReply *reply = vmm_call(machine, &request, NULL, 0, err);
    return reply != NULL;
}

static bool checkpoint(struct machine *machine, const struct checkpoint_request *request,
                       uint64_t *size, struct error *err)
{
    if (!programs_hand_on(machine->folder, request->folder, err))
        return false;
    if (chain_checkpoint(machine->backend_state, machine, request, size, err))
        return true;
    struct error second;
    if (request->stay_stopped && !proceed(machine, &second))
        log_warn("machine %s after a failed checkpoint: %s", machine->id, second.message);
    return false;
}

const struct backend backend_microvm = {
    .name = "microvm",
    .keeps_memory = true,
    /* The VMM, and room to write the page cache of the disk and snapshots. */
    .memory_overhead_mb = 128,
    .page_table_bytes_per_mb = 8192, /* the process's, KVM's, and its reverse map */
    .block_map_bytes_per_mb = 8192,  /* the map, and the index of a layer that is being sealed */
    .process_limit = 128,            /* a thread for each vCPU, and a few */
    .probe = probe,
    .start = start,
    .adopt = adopt,
    .release = release,
    .checkpoint = checkpoint,
    .measure = record_measure,
    .proceed = proceed,
    .mount = volume_export,
    .learn = lesson_learn,
};
