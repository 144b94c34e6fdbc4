#include "common/rpc/listener.h"

#include <nng/protocol/reqrep0/req.h>
#include <stdatomic.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/descriptors.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/layout.h"
#include "common/loop/task.h"
#include "common/rpc/address.h"

enum {
    PROBE_INTERVAL_MS = 2000,
    PROBE_STEP_MS = 100,
    PROBE_STEPS = 20
};

struct listener {
    nng_socket socket;
    nng_listener handle;
    char *address, *url;
    int folder;
};

/* Of all listeners. A stuck one is still noticed, since the others' probes are brief. */
static atomic_uint accepted;

static void count_accepted(nng_pipe pipe, nng_pipe_ev event, void *unused)
{
    (void)pipe, (void)event, (void)unused;
    accepted++;
}

/* Not for lack of descriptors: listening anew would then cut the connections that there are, and
 * gain none. */
static bool is_stuck(const struct listener *listener)
{
    nng_socket probe;
    if (descriptors_are_short() || nng_req0_open(&probe) != 0)
        return false;
    unsigned before = accepted;
    nng_dial(probe, listener->address, NULL, NNG_FLAG_NONBLOCK);
    bool stuck = true;
    for (int64_t step = 0; stuck && step < PROBE_STEPS * time_scale(); step++) {
        task_sleep(PROBE_STEP_MS);
        stuck = accepted == before && !descriptors_are_short();
    }
    nng_close(probe);
    return stuck;
}

static bool admit_callers(const char *url, struct error *err)
{
    const char *path = text_after(url, "ipc://");
    return !path || layout_apply(path, err);
}

static void keep_listening(void *argument)
{
    struct listener *listener = argument;
    for (;;) {
        task_sleep(PROBE_INTERVAL_MS * time_scale());
        if (!is_stuck(listener))
            continue;
        log_warn("%s stopped accepting connections; listening again", listener->address);
        nng_listener_close(listener->handle);
        while (nng_listen(listener->socket, listener->address, &listener->handle, 0) != 0)
            task_sleep(PROBE_STEP_MS);
        struct error err;
        if (!admit_callers(listener->url, &err))
            log_error("%s", err.message);
    }
}

bool rpc_listener_start(nng_socket socket, const char *url, struct error *err)
{
    struct listener listener = {.socket = socket};
    listener.address = rpc_address(url, &listener.folder);
    nng_pipe_notify(socket, NNG_PIPE_EV_ADD_POST, count_accepted, NULL);
    int failure = nng_listen(socket, listener.address, &listener.handle, 0);
    if (failure) {
        free(listener.address);
        close_fd(&listener.folder);
        return error_set(err, ERROR_INTERNAL, "listen on %s: %s", url, nng_strerror(failure));
    }
    listener.url = xstrdup(url);
    task_start(keep_listening, xmemdup(&listener, sizeof(listener)));
    return admit_callers(url, err);
}
