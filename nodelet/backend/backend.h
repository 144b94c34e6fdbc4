/* A backend runs machines in one way: as microVMs or as containers. The rest of the nodelet makes
 * a machine's folder and cgroup, watches its process, talks to its agent, keeps the pool and the
 * records, and builds create, pause, fork and rollback from the operations below.
 *
 * Operations run in a task and may wait. Only one runs on a machine at a time. The nodelet can be
 * killed at any instant and its machines go on, so a backend keeps what it must know of a machine
 * in the machine's folder. */
#pragma once

#include "nodelet/machine/machine.h"

struct checkpoint_request {
    /* An empty folder, on the file system of the machine's. It is renamed afterwards. */
    const char *folder;
    /* Save the files and not the memory. The agent has already synced them. */
    bool files_only;
    /* Leave the machine stopped if this succeeds. `proceed` or its end comes next. */
    bool stay_stopped;
};

struct backend {
    const char *name;
    /* Checkpoints can carry memory. Then a template is booted once, its start command is run, and
     * its sandboxes are restored from a checkpoint of that; and pausing ends the machine.
     * Otherwise each sandbox starts from the layers, and a paused machine stays, stopped. */
    bool keeps_memory;
    /* The guest has no kernel, clock or network set-up of its own, and its cgroup measures it. */
    bool shares_kernel;
    /* The guest goes on for a moment after the machine's process has ended. */
    bool lingers;
    /* What a machine's cgroup gets beyond the sandbox's memory, and its limit on processes (0: the
     * node's setting for a sandbox). */
    uint32_t memory_overhead_mb, process_limit;
    /* And this much more for each MiB of the sandbox's memory, and of its disk. */
    uint32_t page_table_bytes_per_mb, block_map_bytes_per_mb;

    /* Whether this host can run it; the error says what is missing and what to do. */
    bool (*probe)(struct error *err);
    /* Optional. Once, before any machine is started or adopted. */
    bool (*setup)(struct error *err);

    /* Starts the machine's process in a session of its own and in machine->cgroup, makes its
     * network link, and calls machine_set_process. When this returns, machine->channel takes
     * connections; the caller waits for the agent. The machine must not need the source's paths
     * afterwards: hard-link what it uses into its folder. A checkpoint that is damaged or does not
     * suit this host is ERROR_CORRUPT. After a failure the caller kills the cgroup, calls `release`
     * and removes the folder. */
    bool (*start)(struct machine *machine, const struct machine_source *source, struct error *err);
    /* Optional. The agent of a machine that `start` made has answered. Does not wait. */
    void (*greet)(const struct machine *machine);
    /* Optional. Takes over a live machine from an earlier nodelet, which may have died in the midst
     * of any operation. `proceed` follows unless the machine is meant to be stopped. */
    bool (*adopt)(struct machine *machine, struct error *err);
    /* Optional. Frees backend_state and whatever is outside the folder. The processes have gone.
     * It may be called with neither `start` nor `adopt` having finished, or run at all. */
    void (*release)(struct machine *machine);

    /* Saves the machine into request->folder and syncs the files; the caller syncs the folder and
     * keeps the name "manifest" for itself. The folder must stand alone: share sealed files with
     * the machine, its layers and other checkpoints by hard links, so that removing any folder is
     * all the collection there is. Connections to the agent go on. `size` is the space added. On
     * failure the machine runs on and a later checkpoint is still whole. */
    bool (*checkpoint)(struct machine *machine, const struct checkpoint_request *request,
                       uint64_t *size, struct error *err);
    /* Optional, if checkpoints share what a sandbox wrote: the size of all that the one in `folder`
     * holds but the image. Blocks briefly. */
    bool (*measure)(const char *folder, uint64_t *size, struct error *err);
    /* Optional, without `keeps_memory`: whether that checkpoint got the memory all the same. */
    bool (*has_memory)(const char *folder);
    /* Lets a stopped machine run. Does nothing to a running one. */
    bool (*proceed)(struct machine *machine, struct error *err);
    /* Optional. The machine was started from the checkpoint in `folder` and has done what a new
     * sandbox does. Notes there whatever makes later starts from it faster. */
    bool (*learn)(struct machine *machine, const char *folder, struct error *err);

    /* Optional, for a guest whose agent may not name its host. It is called before each claim. */
    bool (*set_host_name)(const struct machine *machine, const char *name, struct error *err);

    /* Makes a host folder appear in the running guest. It is called for each of a
     * sandbox's mounts each time the sandbox gets a new machine, after the claim. A checkpoint
     * carries no mount. */
    bool (*mount)(struct machine *machine, const Cube__NodeMount *mount, struct error *err);

    /* Optional, for a backend whose writable layer is a folder that the host can read: opens it, or
     * returns -1. Otherwise the agent is asked for what it holds. Blocks, and runs on a worker. */
    int (*open_changes)(const struct machine *machine, struct error *err);
};

extern const struct backend backend_microvm, backend_gvisor, backend_container;

/* Picks the node's own backend by name, or for "auto" microvm if its probe passes and else
 * container. */
bool backend_select(const char *name, struct error *err);
/* Offers one more, to sandboxes that ask for it. */
bool backend_offer(const char *name, struct error *err);
/* Those on offer, the node's own first, and then NULL. */
const struct backend *backend_offered(size_t index);
/* One that is on offer, "" being the node's own; or NULL with ERROR_UNSUPPORTED. */
const struct backend *backend_find(const char *name, struct error *err);
/* The same among all that there are, for a machine that an earlier nodelet made. */
const struct backend *backend_named(const char *name);
