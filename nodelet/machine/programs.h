/* The agent and the kernel that a machine started with. They go into its checkpoints, so that one
 * with files only starts as it was made on any node and after any upgrade. Only
 * program_lay_out may have to copy, and so blocks. */
#pragma once

#include "common/base/error.h"

enum program {
    PROGRAM_AGENT,
    PROGRAM_KERNEL,
    PROGRAM_COUNT,
};

/* The node's own, on the heap. */
char *program_of_node(enum program program);
/* Gives a machine's folder the checkpoint's, or the node's if `checkpoint` is NULL or has none. */
bool program_lay_out(enum program program, const char *checkpoint, const char *folder,
                     struct error *err);
/* The one for the machine to run, on the heap. */
char *program_of_machine(enum program program, const char *folder);
/* Gives a checkpoint those that the machine's folder has. */
bool programs_hand_on(const char *folder, const char *checkpoint, struct error *err);
