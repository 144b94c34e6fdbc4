/* A machine is one running microVM or container with its agent: a folder, a cgroup and a process.
 * It knows nothing of sandboxes. A sandbox has a new machine after each restore, the pool holds
 * machines that no sandbox has claimed yet, and template builds run their steps in machines.
 *
 * Machines outlive the nodelet. At start it adopts those that a sandbox's record names and destroys
 * the rest. Everything here runs in a task and may wait. */
#pragma once

#include <sys/types.h>

#include "common/loop/task.h"
#include "proto/node.pb-c.h"

enum {
    MACHINE_ID_SIZE = 13,
    MACHINE_LAYERS_MAX = 64,
};

struct machine_resources {
    uint32_t cpus, memory_mb, disk_mb;
};

/* What a machine starts from: layers or a checkpoint, never both. */
struct machine_source {
    const struct backend *backend;
    /* Paths of erofs images, the lowest first, under an empty writable layer. */
    const char *const *layers;
    size_t layer_count;
    /* A folder that the backend's `checkpoint` filled. */
    const char *checkpoint;
    bool rehearsal; /* the backend's `learn` will be called */
};

struct machine {
    char id[MACHINE_ID_SIZE];
    /* NULL only in a stray that has no record, on its way out. */
    const struct backend *backend;
    char *folder;  /* HOME/node/machines/ID, 0700; removed with the machine */
    char *channel; /* the unix socket that leads to the agent: FOLDER/channel.sock */
    char *console; /* the guest's or the runtime's output: FOLDER/console.log */
    struct machine_resources resources;
    struct cgroup *cgroup;

    /* The process whose end is the machine's end. See machine_set_process. */
    pid_t pid;
    uint64_t start_time;
    int pidfd;

    /* Processes were restored from a checkpoint's memory. The backend's `start` sets it. */
    bool memory_restored;
    /* Its disk takes the host's room only as it is written. The backend's `start` sets it. */
    bool sparse_disk;
    bool reports_free_pages; /* its agent has been asked to */
    void *backend_state;
    /* As its agent states it. If the backend's `start` knows it, the agent is not waited for. */
    char envd_version[32];

    /* Optional. Called once, from the loop, if the process ends before machine_destroy. */
    void (*on_death)(struct machine *machine, void *context);
    void *context;
    struct event *watch;
};

/* Starts a machine and returns once its agent answers. On failure nothing is left, and the error
 * ends with the last lines of the console. */
struct machine *machine_create(const struct machine_source *source,
                               const struct machine_resources *resources, struct error *err);

/* Ends the machine, removes all that it had, and frees it. Takes NULL. */
void machine_destroy(struct machine *machine);
/* The same in a task of its own. */
void machine_destroy_later(struct machine *machine);
/* Kills it, and waits until its connections have closed. It must still be destroyed. */
void machine_stop(struct machine *machine);

bool machine_alive(const struct machine *machine);

/* The last that a dead machine's cgroup and console can tell of why it ended. */
void machine_explain_death(const struct machine *machine, char *reason, size_t size);

/* A live machine of an earlier nodelet, or NULL. */
struct machine *machine_adopt(const char *id);
/* Destroys every machine of this home that this process has neither made nor adopted. */
bool machine_sweep(struct error *err);
bool machine_known(const char *id);
/* Waits for every machine_destroy_later so far. */
void machine_drain(void);

/* For backends: names the machine's process. It is reaped if it is our child. */
bool machine_set_process(struct machine *machine, pid_t pid, struct error *err);

Cube__NodeResources machine_resources_to_message(const struct machine_resources *resources);
/* NULL gives zeros. */
struct machine_resources machine_resources_from_message(const Cube__NodeResources *message);
