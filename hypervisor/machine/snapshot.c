#include "hypervisor/machine/snapshot.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "hypervisor/kvm/registers.h"
#include "hypervisor/machine/working_set.h"

static ProtobufCBinaryData bytes_of(const void *data, size_t size)
{
    return (ProtobufCBinaryData){.len = size, .data = size ? xmemdup(data, size) : NULL};
}

static bool seal_disk(struct machine *machine, uint64_t next_id, int next_fd, struct error *err)
{
    auto_close int next = next_fd;
    if (!disk_changed(machine->disk))
        return true;
    if (!disk_seal(machine->disk, take_fd(&next), err))
        return false;
    array_append(machine->disk_sealed, machine->disk_sealed_count, machine->disk_top);
    machine->disk_top = next_id;
    return true;
}

static bool save_processors(struct machine *machine, Cube__VmmState *state, struct error *err)
{
    state->cpuid =
        bytes_of(machine->cpuid.entries, machine->cpuid.count * sizeof(machine->cpuid.entries[0]));
    for (uint32_t i = 0; i < machine->cpus; i++) {
        Cube__VmmVcpu *vcpu = xnew(Cube__VmmVcpu);
        cube__vmm_vcpu__init(vcpu);
        array_append(state->vcpus, state->n_vcpus, vcpu);
        if (!registers_save(&machine->vm, vcpus_fd(machine->vcpus, i), vcpu, err))
            return false;
    }
    return vm_save(&machine->vm, state, err);
}

static bool is_stored(const Cube__VmmSave *request, uint64_t id)
{
    for (size_t i = 0; i < request->n_stored_memory_layers; i++) {
        if (request->stored_memory_layers[i] == id)
            return true;
    }
    return false;
}

static bool save_memory(struct machine *machine, const Cube__VmmSave *request, int fd,
                        Cube__VmmState *state, struct error *err)
{
    struct memory_image *image = &machine->image;
    struct guest_memory *memory = machine->vm.memory;
    for (size_t i = 0; i < image->layer_count; i++) {
        if (!is_stored(request, image->layers[i].id))
            memory_image_abandon(image, i, memory);
    }
    if (!vm_collect_dirty(&machine->vm, err) ||
        !memory_image_save(image, memory, request->memory_layer, fd, err))
        return false;
    state->memory_mb = (uint32_t)(memory->size / MIB);
    state->memory_layers = bytes_of(image->layers, image->layer_count * sizeof(image->layers[0]));
    state->memory_extents = bytes_of(image->extents, image->extent_count * sizeof(*image->extents));
    return true;
}

/* Memory comes last, since reading the rest can make KVM write to it. */
static bool save_state(struct machine *machine, const Cube__VmmSave *request, int memory_layer,
                       Cube__VmmSaved *saved, struct error *err)
{
    auto_message Cube__VmmState *state = xnew(Cube__VmmState);
    cube__vmm_state__init(state);
    state->version = SNAPSHOT_VERSION;
    board_save(&machine->board, state);
    if (!save_processors(machine, state, err) ||
        !save_memory(machine, request, memory_layer, state, err))
        return false;
    saved->state.data = message_pack(state, &saved->state.len);
    for (size_t i = 0; i < machine->image.layer_count; i++)
        array_append(saved->memory_layers, saved->n_memory_layers, machine->image.layers[i].id);
    return true;
}

Cube__VmmSaved *snapshot_list_disk(const struct machine *machine)
{
    Cube__VmmSaved *saved = xnew(Cube__VmmSaved);
    cube__vmm_saved__init(saved);
    saved->disk_top = machine->disk_top;
    for (size_t i = 0; i < machine->disk_sealed_count; i++)
        array_append(saved->sealed_disk_layers, saved->n_sealed_disk_layers,
                     machine->disk_sealed[i]);
    return saved;
}

Cube__VmmSaved *snapshot_save(struct machine *machine, const Cube__VmmSave *request, int disk_top,
                              int memory_layer, struct error *err)
{
    if (!seal_disk(machine, request->disk_top, disk_top, err))
        return NULL;
    auto_message Cube__VmmSaved *saved = snapshot_list_disk(machine);
    if (!request->files_only && !save_state(machine, request, memory_layer, saved, err))
        return NULL;
    return take_pointer(&saved);
}

/* Whether the bytes are a whole number of items, and no more than `max`. */
static bool is_array(const ProtobufCBinaryData *bytes, size_t item_size, size_t max)
{
    return bytes->len > 0 && bytes->len % item_size == 0 && bytes->len / item_size <= max;
}

static bool check_shape(const Cube__VmmState *state, const Cube__VmmStart *start, struct error *err)
{
    if (state && state->version != SNAPSHOT_VERSION)
        return error_set(err, ERROR_CORRUPT, "the snapshot has version %u; this VMM reads %d",
                         state->version, SNAPSHOT_VERSION);
    if (!state || !is_array(&state->cpuid, sizeof(struct kvm_cpuid_entry2), CPUID_ENTRIES_MAX) ||
        !is_array(&state->memory_layers, sizeof(struct image_layer), IMAGE_LAYERS_MAX) ||
        !is_array(&state->memory_extents, sizeof(struct image_extent), IMAGE_EXTENTS_MAX))
        return error_set(err, ERROR_CORRUPT, "the snapshot's state is malformed");
    if (state->n_vcpus != start->cpus || state->memory_mb != start->memory_mb)
        return error_set(err, ERROR_CORRUPT,
                         "the snapshot has %zu CPUs and %u MiB of memory, not %u and %u",
                         state->n_vcpus, state->memory_mb, start->cpus, start->memory_mb);
    return true;
}

static bool take_cpuid(struct machine *machine, const Cube__VmmState *state, struct error *err)
{
    auto_free struct cpuid *saved = xnew(struct cpuid);
    saved->count = (uint32_t)(state->cpuid.len / sizeof(saved->entries[0]));
    memcpy(saved->entries, state->cpuid.data, state->cpuid.len);
    if (!cpuid_check(saved, &machine->cpuid, err))
        return false;
    machine->cpuid = *saved;
    return true;
}

static bool map_memory(struct memory_image *image, struct guest_memory *memory,
                       const Cube__VmmState *state, const Cube__VmmStart *start, struct error *err)
{
    image->layer_count = state->memory_layers.len / sizeof(image->layers[0]);
    memcpy(image->layers, state->memory_layers.data, state->memory_layers.len);
    image->extent_count = state->memory_extents.len / sizeof(*image->extents);
    image->extents = xmemdup(state->memory_extents.data, state->memory_extents.len);

    int fds[IMAGE_LAYERS_MAX];
    for (size_t i = 0; i < image->layer_count; i++) {
        if (i >= start->n_memory_layers || start->memory_layers[i]->id != image->layers[i].id)
            return error_set(err, ERROR_CORRUPT, "the snapshot lacks memory layer %016lx",
                             image->layers[i].id);
        fds[i] = start->memory_layers[i]->fd;
    }
    bool mapped = memory_image_map(image, fds, memory, err);
    for (size_t i = 0; i < image->layer_count; i++)
        close(fds[i]);
    return mapped;
}

Cube__VmmState *snapshot_open(struct machine *machine, struct guest_memory *memory,
                              const Cube__VmmStart *start, struct error *err)
{
    auto_message Cube__VmmState *state =
        message_unpack(&cube__vmm_state__descriptor, start->state.data, start->state.len);
    if (!check_shape(state, start, err) || !take_cpuid(machine, state, err) ||
        !map_memory(&machine->image, memory, state, start, err))
        return NULL;
    return take_pointer(&state);
}

bool snapshot_restore(struct machine *machine, const Cube__VmmState *state,
                      const Cube__VmmWorkingSet *working_set, struct error *err)
{
    if (working_set)
        working_set_load(machine, working_set);
    for (uint32_t i = 0; i < machine->cpus; i++) {
        if (!registers_restore(&machine->vm, vcpus_fd(machine->vcpus, i),
                               vcpus_fd(machine->vcpus, 0), state->vcpus[i], err))
            return error_prefix(err, "restore vCPU %u", i);
    }
    return vm_restore(&machine->vm, state, err) && board_restore(&machine->board, state, err);
}
