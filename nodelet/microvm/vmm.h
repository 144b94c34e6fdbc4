/* The nodelet's side of proto/vmm.proto: one cube-vmm process for each machine. All of it waits. */
#pragma once

#include "common/loop/process.h"
#include "nodelet/machine/machine.h"
#include "nodelet/microvm/record.h"
#include "proto/vmm.pb-c.h"

/* Starts the VMM on the files that `record` lists, which are in the machine's folder. It restores
 * the record's state if there is one, and else boots. A rehearsal maps no working set ahead. */
bool vmm_start(struct machine *machine, const Cube__MicrovmRecord *record, bool rehearsal,
               struct error *err);

/* Sends a request, with descriptors if it takes any. Returns a reply to free, or NULL. A guest may
 * have taken its VMM over: the reply is bounded, and is that guest's word. */
Cube__VmmReply *vmm_call(const struct machine *machine, const Cube__VmmRequest *request,
                         const int *fds, size_t fd_count, struct error *err);

/* Runs one of cube-vmm's other commands on these descriptors. `argument` may be NULL. */
bool vmm_run_tool(const char *command, const char *argument, const int *fds, size_t fd_count,
                  struct error *err);

/* Descriptors on their way to a new process. */
struct fd_list {
    int *fds;
    size_t count;
};

/* Takes `fd`, and gives the number that it will have there. False if `fd` is -1. */
bool fd_list_add(struct fd_list *list, int fd, int32_t *number);
void fd_list_close(struct fd_list *list);
