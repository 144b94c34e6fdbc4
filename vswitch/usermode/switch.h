/* The switch of one sandbox, for a user who cannot load eBPF or make links on the host. A stack in
 * a process of its own (stack.h) turns the guest's frames into sockets, and the daemon's policy,
 * DNS and egress code serves those. proto/user_switch.proto says how it is started. */
#pragma once

#define USER_SWITCH_OPTION "--user-mode"

/* Returns the exit status. */
int user_switch_main(void);
