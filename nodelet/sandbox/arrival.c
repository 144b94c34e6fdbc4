#include "nodelet/sandbox/arrival.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/machine/stored.h"
#include "nodelet/sandbox/lifecycle.h"

bool arrival_take(const char *id, const char *draft, struct error *err)
{
    auto_free char *paused = xasprintf("%s/paused", draft);
    auto_message Cube__StoredCheckpoint *manifest = checkpoint_load(paused, err);
    auto_message Cube__StoredSandbox *record =
        manifest ? stored_load(draft, "record", &cube__stored_sandbox__descriptor, err) : NULL;
    if (!record)
        return false;
    if (!record->spec || !record->launch || !text_equal(record->spec->sandbox_id, id) ||
        record->state != CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED)
        return error_set(err, ERROR_CORRUPT, "it is not the record of paused sandbox %s", id);

    while (sandbox_peek(id))
        lifecycle_kill(id);
    auto_release struct sandbox *sandbox = sandbox_add(id);
    sandbox_fill(sandbox, record);
    sandbox->memory_kept = manifest->has_memory;
    bool moved =
        rename(draft, sandbox->folder) == 0 || error_from_errno(err, "make %s", sandbox->folder);
    if (!moved || !sandbox_save(sandbox, sandbox->state, NULL, err)) {
        sandbox_remove(sandbox);
        return false;
    }
    history_note(&sandbox->history, "info", "fetched from the shared store");
    return true;
}
