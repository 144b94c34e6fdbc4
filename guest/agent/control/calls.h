/* The service Agent of proto/agent.proto. */
#pragma once

#include "common/channel/channel.h"

struct call {
    int fd;
    const void *request;
    bool replied;
};

/* A handler that has not replied when it returns gets its error sent, or else an empty reply. */
typedef bool call_handler(struct call *call, struct error *err);

/* `body` may be NULL. */
bool call_reply(struct call *call, const void *body, struct error *err);

/* Runs the call that `open` names. The connection stays the caller's. */
void calls_serve(int fd, const Cube__ChannelOpen *open);

/* The handlers that have a file of their own. */
call_handler call_exec, call_steer, call_export, call_extract, call_export_changes,
    call_list_changes, call_park;
