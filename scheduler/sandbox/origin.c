#include "scheduler/sandbox/origin.h"

#include "common/base/text.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/template/catalogue.h"

bool origin_check_size(const Cube__SandboxSpec *saved, uint32_t cpus, uint32_t memory_mib,
                       struct error *err)
{
    if (cpus && cpus != saved->cpus)
        return error_set(err, ERROR_INVALID, "cpuCount cannot be changed from %u", saved->cpus);
    if (memory_mib && memory_mib != saved->memory_mib)
        return error_set(err, ERROR_INVALID, "memoryMB cannot be changed from %u",
                         saved->memory_mib);
    return true;
}

static bool inherit_backend(Cube__SandboxSpec *spec, char *required, struct error *err)
{
    if (*required && *spec->backend && !text_equal(required, spec->backend))
        return error_set(err, ERROR_INVALID, "it starts only on the %s backend, not on %s",
                         required, spec->backend);
    spec->backend = *required ? required : spec->backend;
    return true;
}

static Cube__Sandbox *from_template(const Cube__Sandbox *wanted, struct catalogue_entry *entry,
                                    struct error *err)
{
    Cube__SandboxSpec spec = *wanted->spec;
    if (!inherit_backend(&spec, entry->backend, err))
        return NULL;
    spec.template_id = entry->template_id;
    spec.build_id = entry->build_id;
    spec.cpus = spec.cpus ? spec.cpus : entry->cpus;
    spec.memory_mib = spec.memory_mib ? spec.memory_mib : entry->memory_mb;
    spec.disk_mib = entry->disk_mb;
    Cube__Sandbox draft = *wanted;
    draft.spec = &spec;
    draft.alias = entry->alias;
    return message_copy(&draft);
}

static Cube__Sandbox *from_checkpoint(const Cube__Sandbox *wanted,
                                      const Cube__Checkpoint *checkpoint, struct error *err)
{
    Cube__SandboxSpec spec = *wanted->spec;
    if (!origin_check_size(checkpoint->origin, spec.cpus, spec.memory_mib, err) ||
        !inherit_backend(&spec, checkpoint->origin->backend, err))
        return NULL;
    spec.template_id = spec.checkpoint_id = checkpoint->id;
    spec.cpus = checkpoint->origin->cpus;
    spec.memory_mib = checkpoint->origin->memory_mib;
    spec.disk_mib = checkpoint->origin->disk_mib;
    Cube__Sandbox draft = *wanted;
    draft.spec = &spec;
    draft.guest_cpu_features = checkpoint->origin->cpu_features;
    return message_copy(&draft);
}

Cube__Sandbox *origin_draft(const Cube__Sandbox *wanted, struct error *err)
{
    struct catalogue_entry entry;
    if (catalogue_resolve(wanted->spec->team, wanted->alias, &entry, err))
        return from_template(wanted, &entry, err);
    struct error snapshot_err;
    auto_message Cube__Checkpoint *checkpoint =
        checkpoint_find(wanted->spec->team, wanted->alias, &snapshot_err);
    if (checkpoint)
        return from_checkpoint(wanted, checkpoint, err);
    if (snapshot_err.code != ERROR_NOT_FOUND)
        *err = snapshot_err;
    return NULL;
}
