/* One command at a time, with its streams copied to and from the caller's descriptors. Those never
 * enter the sandbox, so it cannot keep them or steer the caller's terminal. */
#pragma once

#include "nodelet/machine/machine.h"
#include "proto/embedded.pb-c.h"

/* Starts a command, and replies to the caller when it has ended. Takes the descriptors. If it
 * fails there will be no reply. Waits. */
bool relay_start(struct machine *machine, const Cube__EmbeddedRun *run, const int fds[3],
                 struct error *err);
/* For the command's process group. With a terminal, SIGWINCH gives that the size of the caller's.
 * Waits. */
void relay_signal(int signal);
/* The machine is about to go: there will be no reply. */
void relay_abandon(void);
