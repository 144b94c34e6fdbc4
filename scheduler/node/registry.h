/* The nodes that have registered, and calls to them. */
#pragma once

#include "common/rpc/client.h"
#include "common/rpc/server.h"
#include "proto/control.pb-c.h"
#include "scheduler/node/placement.h"

bool registry_start(struct rpc_server *server, struct error *err);

/* Takes note of a heartbeat, and waits if the node is new or has changed. */
bool node_heard(const struct peer *caller, const Cube__NodeReport *report, struct error *err);

/* Notes what a heartbeat says that the node has and has left. */
void node_take_stock(const Cube__NodeReport *report);

/* Makes the node the team's last choice until its next heartbeat. */
void node_note_refusal(const char *node, const char *team);

/* What the node last said of itself, to read until the next wait; or NULL. */
const Cube__NodeInfo *node_info(const char *node);

/* These are false of an unknown node. Ready: it may be given work. Lost: it has been silent for
 * `[cluster] lost_seconds`. Local: it is the control machine's. */
bool node_is_ready(const char *node);
bool node_is_lost(const char *node);
bool node_is_local(const char *node);
bool registry_lost_any(void);
/* Known and not silent, though it may be out of reach just now. */
bool node_is_heard(const char *node);
size_t registry_count(void);
/* The scheduler has just started, and the node's first heartbeat is still to come. */
bool node_is_awaited(const char *node);

/* Whether the node may have things that the database does not list and that are still wanted
 * (history.h), or has yet to say. Nothing may then be deleted for being unlisted. */
bool node_is_held(const char *node);
/* The same for what all nodes share. */
bool registry_holds_any(void);
/* Ends a hold. Waits. */
bool node_release(const char *node, struct error *err);
/* How many sandboxes and checkpoints its last heartbeat had that the database does not list. */
void node_note_unlisted(const char *node, size_t count);

/* Until it registers again. Takes an unknown one. Waits. */
bool node_forget(const char *node, struct error *err);
/* Every node. The caller frees it. */
Cube__NodeStatusList *registry_describe(void);

/* How `caller` reaches a byte stream of the node, on the heap: `path` if both are on this machine,
 * else the node's peer_url, or "" if it has none. */
char *node_stream_address(const char *node, const struct peer *caller, const char *path);

/* placement_choose among the nodes as they are now. Returns the node's id. */
const char *node_place(const struct placement_request *request, struct error *err);

enum {
    /* For calls that may boot a template, or save or load a sandbox's memory. */
    NODE_SLOW_CALL_MS = 300000
};

/* rpc_call on a node. One that is unknown or silent is ERROR_UNAVAILABLE. */
bool node_call(const char *node, const ProtobufCServiceDescriptor *service, const char *method,
               const void *request, void *reply, const struct rpc_options *options,
               struct error *err);

/* The id of a live node for work that belongs to no sandbox, such as a build or a volume; NULL
 * with ERROR_UNAVAILABLE if there is none. Ids are valid for the life of the process. */
const char *node_choose(struct error *err);

/* Has `function` run, in a task of its own, each time a node registers: after its start, after the
 * scheduler's, and after a silence. */
void node_on_register(void (*function)(const char *node));
