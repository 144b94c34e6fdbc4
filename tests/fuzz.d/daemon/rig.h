/* A whole daemon as a fuzz target. It starts from its own main function. An input is a script of
 * calls to it, of lies that those whom it calls will tell it, and of time that passes. Calls that
 * wait overlap with later ones. */
#pragma once

#include "common/base/message.h"
#include "tests/fuzz.d/fence.h"
#include "tests/fuzz.d/target.h"

#define RIG_HOME FENCE_SCRATCH "/home"
#define RIG_CACHE FENCE_SCRATCH "/cache"
/* The name and the enrolment of the node on another machine. */
#define RIG_NODE "n2"

struct rig {
    const char *name, *files; /* as in struct fuzz_target */
    const char *settings;     /* its cubicle.conf */
    /* What it calls, and then NULL. */
    const ProtobufCServiceDescriptor *const *peers;
    /* Their replies when they are not lying, as "Service/Method FIELDS", and then NULL. One that is
     * not listed is empty. */
    const char *const *replies;
    bool takes_nodes; /* nodes on other machines may call it */
    /* Optional. Runs in a task once it has started, and gives it what no call can. */
    void (*prepare)(void);
    void (*seed)(void);
};

/* Each file in tests/fuzz.d/daemons has one. */
extern const struct rig rig;

/* Stands in for a call to one of rig.peers. `reply` is as for rpc_call. */
bool rig_answer(const ProtobufCServiceDescriptor *service, const char *method, void *reply,
                struct error *err);

/* Adds steps to the seed in the making. FIELDS are as script_write takes them.
 *   "Service/Method FIELDS"        a call from this machine
 *   "node Service/Method FIELDS"   a call from RIG_NODE
 *   "lie Service/Method FIELDS"    the next reply to that method
 *   "fail Service/Method"          likewise
 *   "wait SECONDS"
 * It is accepted if every call has succeeded. */
#define rig_steps(...) rig_add_steps((const char *const[]){__VA_ARGS__, NULL})
void rig_add_steps(const char *const *steps);
