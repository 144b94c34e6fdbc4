/* For a helper process that parses what strangers sent. It must have no other thread yet. */
#pragma once

#include <sched.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/error.h"

/* An id that only this process has. Pids are below 2^22, and the range is one that systemd leaves
 * unassigned, above those that it gives to containers. */
#define CONFINE_ID_OF(pid) (0x7f000000U + (uid_t)(pid))
#define CONFINE_OWN_ID CONFINE_ID_OF(getpid())

/* Those with which the C library calls clone for a new thread. */
#define CONFINE_THREAD_FLAGS                                                                       \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |            \
     CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)

/* Whether this is the host's root, and not just a user namespace's. */
bool confine_is_root(void);
/* Gives up every capability for good. The host's root also becomes CONFINE_OWN_ID. */
bool confine_user(struct error *err);

struct allowed_call {
    int number;
    bool conditional;
    unsigned argument;
    uint64_t value;
};

#define ALLOW(name) ((struct allowed_call){.number = SYS_##name})
#define ALLOW_IF(name, argument, value) ((struct allowed_call){SYS_##name, true, argument, value})

/* From now on it may make these calls, manage memory that is not executable, tell the time, close
 * and exit. Every other call fails with EPERM, but for clone3, which is said not to exist. */
bool confine_calls(const struct allowed_call *calls, size_t count, struct error *err);
