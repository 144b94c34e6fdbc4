#include "nodelet/embedded/service.h"

#include "common/base/alloc.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"
#include "nodelet/embedded/caller.h"
#include "nodelet/embedded/content.h"
#include "nodelet/embedded/enclosure.h"
#include "nodelet/embedded/home.h"
#include "nodelet/embedded/relay.h"
#include "nodelet/embedded/session.h"

static struct options options;
static bool expired;

static void run_command(struct machine *machine, const Cube__EmbeddedRun *run)
{
    int fds[3] = {-1, -1, -1};
    size_t count = ARRAY_SIZE(fds);
    char byte;
    struct error err;
    if (!stream_read_fds(CALLER_FD, &byte, 1, fds, &count, TASK_FOREVER, &err) ||
        !relay_start(machine, run, fds, &err))
        caller_fail(&err);
}

/* Until the caller stops it or goes. False if the time ran out. */
static bool serve_commands(struct machine *machine, struct error *err)
{
    int64_t deadline = deadline_after(options.timeout_s ? options.timeout_s * 1000 : TASK_FOREVER);
    while (deadline_left(deadline) != 0) {
        auto_message Cube__EmbeddedRequest *request = caller_read(deadline_left(deadline), err);
        if (!request && err->code == ERROR_TIMEOUT)
            break;
        if (request && request->action_case == CUBE__EMBEDDED_REQUEST__ACTION_RUN)
            run_command(machine, request->run);
        else if (request && request->action_case == CUBE__EMBEDDED_REQUEST__ACTION_SIGNAL)
            relay_signal((int)request->signal);
        else
            return true;
    }
    return error_set(err, ERROR_TIMEOUT, "the sandbox was ended after its time-out of %lld s",
                     (long long)options.timeout_s);
}

static bool run_sandbox(struct error *err)
{
    static struct session session;
    if (!session_begin(&session, &options, err)) {
        session_end(&session, false, NULL);
        return false;
    }
    Cube__EmbeddedReply reply = CUBE__EMBEDDED_REPLY__INIT;
    reply.backend = (char *)session.backend.name;
    caller_reply(&reply);
    expired = !serve_commands(session.machine, err);
    relay_abandon();
    struct error loss;
    if (session_end(&session, true, &loss))
        return !expired;
    return error_set(err, loss.code, "%s%s", expired ? "it timed out, and " : "", loss.message);
}

static bool prune(struct error *err)
{
    if (!home_seize())
        return error_set(err, ERROR_CONFLICT, "nothing can be pruned while a sandbox runs");
    return content_prune(box_uses_root, err);
}

static bool carry_out(const Cube__EmbeddedRequest *request, struct error *err)
{
    switch (request->action_case) {
    case CUBE__EMBEDDED_REQUEST__ACTION_START:
        return run_sandbox(err);
    case CUBE__EMBEDDED_REQUEST__ACTION_COPY:
        return box_copy(request->copy->from, request->copy->to, err);
    case CUBE__EMBEDDED_REQUEST__ACTION_REMOVE:
        return box_remove(request->remove, err);
    case CUBE__EMBEDDED_REQUEST__ACTION_PRUNE:
        return prune(err);
    default:
        return error_set(err, ERROR_UNSUPPORTED, "this cube-box is older than the library");
    }
}

static void serve_enclosed(void *request)
{
    /* A user's PATH on Debian lacks mkfs.ext4. */
    auto_free char *path = xasprintf("%s:/usr/sbin:/sbin", getenv("PATH") ?: "/usr/bin:/bin");
    setenv("PATH", path, true);
    struct error err = {0};
    bool done = home_open(&err) && carry_out(request, &err);
    Cube__EmbeddedReply reply = caller_outcome(done ? NULL : &err);
    reply.last = true;
    reply.expired = expired;
    caller_reply(&reply);
}

void embedded_serve(void)
{
    struct error err;
    auto_message Cube__EmbeddedRequest *request = caller_read(TASK_FOREVER, &err);
    if (!request)
        return;
    /* While we are still who we were, since these follow from that. */
    paths_enter(HOME_FOLDER);
    setenv("CUBE_CACHE", paths_cache(), true);
    if (request->action_case == CUBE__EMBEDDED_REQUEST__ACTION_LIST) {
        auto_message Cube__EmbeddedReply *boxes = box_list();
        caller_reply(boxes);
    } else if ((request->action_case != CUBE__EMBEDDED_REQUEST__ACTION_START ||
                options_parse(&options, request->start->options, request->start->n_options,
                              &err)) &&
               enclosure_enter(&err)) {
        task_run(serve_enclosed, request);
    } else {
        caller_fail(&err);
    }
}
