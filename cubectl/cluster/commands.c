#include "cubectl/cluster/commands.h"

#include <fcntl.h>
#include <sys/file.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/cpu.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "common/loop/process.h"
#include "cubectl/cluster/credentials.h"
#include "cubectl/cluster/join.h"
#include "cubectl/cluster/local.h"
#include "cubectl/cluster/service.h"
#include "cubectl/cluster/systemd.h"
#include "cubectl/context/context.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

enum {
    READY_TIMEOUT_MS = 60000,
    READY_RETRY_MS = 20,
    TOKEN_LINE_MAX = 1024,
};

static const char *const *const programs = service_programs;

static bool is_built(const char *program)
{
    auto_free char *path = paths_program(program);
    return file_exists(path);
}

static bool make_home(struct error *err)
{
    if (geteuid() != 0)
        return error_set(err, ERROR_FORBIDDEN,
                         "a cluster makes mounts, cgroups and links, which needs root; use sudo");
    auto_free char *run = paths_in_home("run");
    auto_free char *log = paths_in_home("log");
    auto_free char *settings = paths_in_home("cubicle.conf");
    if (!folder_make(paths_home(), 0711, err) || !folder_make(run, 0711, err) ||
        !folder_make(log, 0700, err))
        return false;
    setenv("CUBE_HOME", paths_home(), true);
    setenv("CUBE_CACHE", paths_cache(), true);
    return config_load(settings, err) && cluster_settings_load(err);
}

/* Makes the home, and keeps any other `up` or `down` out of it until this process ends. */
static bool enter_home(struct error *err)
{
    if (!make_home(err))
        return false;
    auto_free char *log = paths_in_home("log");
    int lock = open(log, O_RDONLY | O_CLOEXEC);
    return (lock >= 0 && flock(lock, LOCK_EX) == 0) || error_from_errno(err, "lock %s", log);
}

/* Runs one of the scripts that fill the cache, with its progress on our standard error. */
static bool make_cached(const char *script, const char *argument, struct error *err)
{
    auto_free char *path = paths_data(script);
    int status;
    pid_t pid = process_start(ARGV(path, argument),
                              &(struct process_options){.errors = STDERR_FILENO}, err);
    return pid > 0 && process_wait(pid, TASK_FOREVER, &status) &&
           (status == 0 || error_set(err, ERROR_INTERNAL, "%s failed", script));
}

static bool prepare_guest(struct error *err)
{
    const char *from_package = "../../lib/cubicle/seed-cache";
    auto_free char *seeder = paths_data(from_package);
    if (file_exists(seeder))
        return make_cached(from_package, NULL, err);
    bool microvm = cpu_offers_kvm() && !text_equal(config_peek("node", "backend"), "container");
    return make_cached("guest/templates/build", "base", err) &&
           (!microvm || make_cached("guest/kernel/build", NULL, err));
}

static bool own_node_is_cordoned(void)
{
    const char *id = config_peek("node", "id");
    auto_free char *path = client_path("/nodes/%s", id ? id : "local");
    auto_json json_t *node = NULL;
    return client_call("GET", path, NULL, &node, &(struct error){0}) &&
           json_is_true(json_object_get(node, "cordoned"));
}

/* Makes a sandbox and kills it. `info` gets its description, unless the cluster is full or leaves
 * sandboxes to other machines, which may come up only after this one. */
static bool try_a_sandbox(json_t **info, struct error *err)
{
    auto_json json_t *request = json_pack("{ss si}", "templateID", "base", "timeout", 600);
    auto_json json_t *sandbox = NULL;
    int64_t deadline = deadline_after(READY_TIMEOUT_MS * time_scale());
    client_use_local();
    if (own_node_is_cordoned())
        return true;
    while (!client_call("POST", "/sandboxes", request, &sandbox, err)) {
        if (err->code == ERROR_QUOTA || strstr(err->message, "full"))
            return true;
        bool passing = err->code == ERROR_UNAVAILABLE || err->code == ERROR_TIMEOUT;
        if (!passing || deadline_left(deadline) == 0)
            return error_prefix(err, "the daemons run, but cannot make a sandbox");
        task_sleep(READY_RETRY_MS * time_scale());
    }
    auto_free char *path = client_path("/sandboxes/%s", json_get_text(sandbox, "sandboxID"));
    return client_call("GET", path, NULL, info, err) &&
           client_call("DELETE", path, NULL, NULL, err);
}

static bool start_services(struct error *err)
{
    if (cluster_runs("cube-nodelet") && !daemon_running("cube-nodelet") && !prepare_guest(err))
        return false;
    if (!credentials_prepare(config_peek("api", "domain"), err) ||
        (systemd_manages_home() && !systemd_start_all(err)))
        return false;
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        if (is_built(programs[i]) && cluster_runs(programs[i]) && !daemon_running(programs[i]) &&
            !service_start(programs[i], err))
            return false;
    return true;
}

/* Goes on after a failure, and reports the first. */
static bool stop_services(bool clean, struct error *err)
{
    bool stopped = !systemd_manages_home() || systemd_stop_all(err);
    stopped &= service_stop_each(stopped ? err : NULL);
    for (size_t i = SERVICE_COUNT; clean && i-- > 0;)
        stopped &= !is_built(programs[i]) || service_clean(programs[i], stopped ? err : NULL);
    local_forget();
    return stopped;
}

/* The daemons read it as they start, so those that run are started again. */
static bool take_address(const char *address, struct error *err)
{
    const struct cluster_settings *now = cluster_settings();
    if (!address || text_equal(address, now->address))
        return true;
    if (!text_empty(config_peek("cluster", "address")))
        return error_set(err, ERROR_CONFLICT, "[cluster] address is set, to %s", now->address);
    return join_check_address(address, err) && service_check_all(err) &&
           cluster_settings_record(now->name, now->scheduler, address, err) &&
           cluster_settings_load(err) && service_stop_each(err);
}

static bool read_local_options(const struct invocation *call, int64_t *port, struct error *err)
{
    if (systemd_manages_home() &&
        (invocation_option(call, "port") || invocation_option(call, "backend")))
        return error_set(err, ERROR_INVALID,
                         "systemd runs this cluster, so set that in " SYSTEMD_SETTINGS);
    return invocation_int(call, "port", 1, UINT16_MAX - 3, port, err);
}

static bool report_membership(const struct invocation *call)
{
    const struct cluster_settings *now = cluster_settings();
    auto_json json_t *summary =
        json_pack("{ss ss ss ss}", "name", now->name, "scheduler", now->scheduler, "address",
                  now->address, "home", paths_home());
    if (call->json)
        output_json(summary);
    else
        printf("This machine is %s, in the cluster at %s.\n", now->name, now->scheduler);
    return true;
}

static bool up_as_member(const struct invocation *call, int64_t port, struct error *err)
{
    return local_settle(port, invocation_option(call, "backend"), err) && service_check_all(err) &&
           start_services(err) && join_await_scheduler(err) && report_membership(call);
}

static bool join(struct invocation *call, struct error *err)
{
    int64_t port = 0;
    if (!read_local_options(call, &port, err) || !enter_home(err) || !service_check_all(err))
        return false;
    if (daemon_running("cube-scheduler"))
        return error_set(err, ERROR_CONFLICT,
                         "this machine runs a cluster of its own; run cubectl down first");
    char line[TOKEN_LINE_MAX] = "";
    bool piped = text_equal(call->operands[0], "-");
    if (piped && !fgets(line, sizeof(line), stdin))
        return error_set(err, ERROR_INVALID, "there is no token on standard input");
    if (!join_cluster(piped ? line : call->operands[0], invocation_option(call, "name"),
                      invocation_option(call, "address"), err))
        return false;
    if (invocation_option(call, "no-start"))
        return report_membership(call);
    return up_as_member(call, port, err) ||
           error_prefix(err, "this machine has joined, so only `cubectl up` is left to do");
}

static bool up(struct invocation *call, struct error *err)
{
    int64_t port = 0;
    if (!read_local_options(call, &port, err) || !enter_home(err) ||
        !take_address(invocation_option(call, "address"), err))
        return false;
    if (cluster_is_joined())
        return up_as_member(call, port, err);
    auto_json json_t *earlier = local_environment(NULL);
    auto_json json_t *sandbox = NULL;
    if (!local_settle(port, invocation_option(call, "backend"), err) || !service_check_all(err)) {
        if (!earlier)
            local_forget();
        return false;
    }
    if (!start_services(err) || !try_a_sandbox(&sandbox, err)) {
        /* A cluster that was up keeps its sandboxes, whatever is wrong now. */
        if (!earlier)
            stop_services(true, NULL);
        return false;
    }
    const char *backend =
        sandbox ? json_get_text(sandbox, "backend") : config_peek("node", "backend");
    auto_json json_t *summary =
        json_pack("{ss+ ss ss}", "api", "http://", config_peek("api", "listen"), "backend", backend,
                  "home", paths_home());
    if (call->json)
        output_json(summary);
    else
        printf("Cubicle is up at %s, on the %s backend.\n", json_get_text(summary, "api"), backend);
    return true;
}

/* It takes no lock, since systemd runs it while an `up` waits. */
static bool prepare(struct invocation *call, struct error *err)
{
    (void)call;
    if (!make_home(err) || !service_check_all(err) || !local_settle(0, NULL, err) ||
        !credentials_prepare(config_peek("api", "domain"), err))
        return false;
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        if (cluster_runs(programs[i]) && !layout_prepare(account_of_program(programs[i]), err))
            return false;
    return true;
}

static bool down(struct invocation *call, struct error *err)
{
    (void)call;
    return !file_exists(paths_home()) || (enter_home(err) && stop_services(true, err));
}

static bool status(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {
        {"PROGRAM", "program"}, {"STATE", "state"}, {"PID", "pid"}, {"LOG", "log"}, {0}};
    auto_free char *run = paths_in_home("run");
    if (access(run, X_OK) < 0 && errno != ENOENT)
        return error_from_errno(err, "look in %s", run);
    auto_json json_t *rows = json_array();
    for (size_t i = 0; i < SERVICE_COUNT; i++) {
        if (!cluster_runs(programs[i]))
            continue;
        pid_t pid = daemon_running(programs[i]);
        auto_free char *log = systemd_manages_home() ? xasprintf("journalctl -u %s", programs[i])
                                                     : paths_in_home("log/%s.log", programs[i]);
        json_array_append_new(rows, json_pack("{ss ss so so}", "program", programs[i], "state",
                                              pid ? "running" : "stopped", "pid",
                                              pid ? json_integer(pid) : json_null(), "log",
                                              json_text(log)));
        call->exit_status |= !pid;
    }
    output_table(call, rows, columns);
    return true;
}

static void print_export(const char *name, const char *value)
{
    printf("export %s='", name);
    for (; *value; value++)
        *value == '\'' ? fputs("'\\''", stdout) : putchar(*value);
    puts("'");
}

static bool env(struct invocation *call, struct error *err)
{
    auto_json json_t *variables =
        invocation_option(call, "context") ? context_settings(err) : local_environment(err);
    if (variables && call->json) {
        output_json(variables);
    } else if (variables) {
        const char *name;
        json_t *value;
        json_object_foreach (variables, name, value)
            print_export(name, json_string_value(value));
    }
    return variables != NULL;
}

static const struct command_option up_options[] = {
    {"port", "N", "use the ports N to N+3 (default 8470)"},
    {"backend", "NAME", "microvm, container or auto (the default)"},
    {"address", "HOST", "let other machines join, and reach this one there; it is remembered"},
    {0},
};

static const struct command_option join_options[] = {
    {"name", "NAME", "this machine's name (default: the token's, or else its host name)"},
    {"address", "HOST", "where others reach it (default: its address towards the scheduler)"},
    {"port", "N", "as for up"},
    {"backend", "NAME", "as for up"},
    {"no-start", NULL, "only get and store the certificates"},
    {0},
};

const struct command cluster_commands[] = {
    {"up", "", "Start a cluster on this machine, or restart the daemons that died", up, up_options,
     "up --port 9000"},
    {"join", "TOKEN",
     "Make this machine part of a cluster; a TOKEN of - is read from standard input", join,
     join_options, "join \"$(ssh control cubectl node token)\""},
    {"prepare", "", "Check the settings, renew the certificate and set owners, but start nothing",
     prepare, NULL, "prepare"},
    {"down", "", "Stop the cluster and its running sandboxes; stored data stays", down, NULL,
     "down"},
    {"status", "", "Show the daemons; exit with 1 unless all run", status, NULL, "status --json"},
    {"env", "", "Print the variables that point the E2B SDKs at the cluster", env, NULL,
     "env >cubicle.env"},
    {0},
};
