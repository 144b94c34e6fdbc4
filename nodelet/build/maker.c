#include "nodelet/build/maker.h"

#include <fcntl.h>
#include <signal.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "nodelet/build/settings.h"

enum {
    WAIT_MS = 2000,
    /* A failure is the answer for this long, so that retries do not keep the node busy. */
    FAILURE_KEPT_MS = 60000,
    LINE_SIZE = 160,
};

/* There is at most one for each recipe, and it is never freed. */
struct making {
    char *name;
    bool running;
    int64_t retry_at;
    char layer[LINE_SIZE], step[LINE_SIZE];
    struct error failure; /* while it runs, the last line that was not progress */
    struct task_signal ended;
};

static struct table makings;

/* The script names each layer, and indents that layer's steps. */
static void take_line(struct making *making, char *line)
{
    log_info("template %s: %s", making->name, line);
    const char *layer = text_after(line, "Making the template '");
    if (layer) {
        text_format(making->layer, LINE_SIZE, "%.*s", (int)strcspn(layer, "'"), layer);
        text_copy(making->step, LINE_SIZE, "starting");
    } else if (text_after(line, "  - ")) {
        text_copy(making->step, LINE_SIZE, text_after(line, "  - "));
    } else if (*text_trim(line)) {
        error_format(&making->failure, ERROR_INTERNAL, "%s", text_trim(line));
    }
}

static bool read_progress(struct making *making, int fd, struct error *err)
{
    int64_t deadline = deadline_after(build_step_timeout_ms());
    char data[4096], line[LINE_SIZE];
    size_t length = 0;
    ssize_t count;
    while ((count = stream_read_some(fd, data, sizeof data, deadline_left(deadline), err)) > 0) {
        for (ssize_t i = 0; i < count; i++) {
            if (data[i] == '\n') {
                line[length] = '\0';
                length = 0;
                take_line(making, line);
            } else if (length < LINE_SIZE - 1) {
                line[length++] = data[i];
            }
        }
    }
    return count == 0;
}

static bool run_script(struct making *making, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(err, "make a pipe");
    auto_close int reading = ends[0], writing = ends[1];
    fcntl(reading, F_SETFL, O_NONBLOCK);
    /* In a pid namespace, so that all of it ends when it is killed or the nodelet stops. */
    auto_free char *script = paths_data("guest/templates/build");
    auto_free char *cache = xasprintf("CUBE_CACHE=%s", paths_cache());
    pid_t pid =
        process_start(ARGV("setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child",
                           "--mount-proc", "env", cache, script, making->name),
                      &(struct process_options){.errors = writing}, err);
    close_fd(&writing);
    if (pid < 0)
        return false;
    bool finished = read_progress(making, reading, err);
    if (!finished)
        kill(pid, SIGKILL);
    int status = 0;
    process_wait(pid, TASK_FOREVER, &status);
    return finished && (status == 0 || error_set(err, ERROR_INTERNAL, "%s: %s: %s", making->layer,
                                                 making->step, making->failure.message));
}

static void make(void *argument)
{
    struct making *making = argument;
    struct error err = {0};
    if (!run_script(making, &err)) {
        error_format_prefix(&err, "template '%s' could not be made", making->name);
        log_warn("%s", err.message);
        err.code = ERROR_INTERNAL;
        making->retry_at = clock_monotonic_ms() + FAILURE_KEPT_MS;
    }
    making->failure = err;
    making->running = false;
    task_signal_notify(&making->ended);
}

static struct making *begin(const char *name)
{
    struct making *making = table_get(&makings, name);
    if (!making) {
        making = xnew(struct making);
        making->name = xstrdup(name);
        table_put(&makings, name, making);
    }
    if (!making->running && making->retry_at <= clock_monotonic_ms()) {
        *making = (struct making){.name = making->name, .running = true, .step = "starting"};
        text_copy(making->layer, LINE_SIZE, name);
        task_start(make, making);
    }
    return making;
}

static bool has_recipe(const char *name)
{
    auto_free char *recipe = xasprintf("guest/templates/%s/template.json", name);
    auto_free char *path = paths_data(recipe);
    return text_is_name(name, TEMPLATE_NAME_MAX) && file_exists(path);
}

struct template_info *maker_open(const char *id, struct error *err)
{
    struct template_info *info = template_open(id, err);
    if (info || err->code != ERROR_NOT_FOUND || !has_recipe(id))
        return info;
    if (!build_settings.make_builtins) {
        error_format(err, ERROR_FORBIDDEN,
                     "template '%s' has not been made, and [build] make_builtins is off", id);
        return NULL;
    }

    struct making *making = begin(id);
    if (making->running)
        task_signal_wait(&making->ended, WAIT_MS);
    if (making->running)
        error_format(err, ERROR_UNAVAILABLE,
                     "template '%s'" BUILTIN_BEING_MADE ", which can take some minutes; try again "
                     "(%s: %s)",
                     id, making->layer, making->step);
    else if (making->failure.code)
        *err = making->failure;
    else
        return template_open(id, err);
    return NULL;
}
