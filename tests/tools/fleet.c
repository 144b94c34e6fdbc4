/* usage: fleet FOLDER COUNT
 * Plays that many nodes to the scheduler of $CUBE_HOME, with their sockets in FOLDER. They keep
 * count, and run nothing. It then plays the gateway, by the lines on its standard input:
 *
 *   create N    makes N sandboxes of mixed sizes, or stops at the first refusal
 *   kill N      ends the N newest
 *   break N     has the first N nodes refuse every create
 *
 * After each it prints: the seconds taken, how many live, and how often a node has been given more
 * than its limits. */
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "common/rpc/client.h"
#include "common/rpc/server.h"
#include "proto/control.pb-c.h"

enum {
    HEARTBEAT_MS = 2000,
    CLIENTS = 256,
    ID_SIZE = 33,
};

struct node {
    int number;
    Cube__NodeInfo info;
    struct table sandboxes; /* of Cube__NodeSandbox */
    uint64_t cpus, memory_mb, disk_mb;
};

static struct rpc_client *scheduler;
static char **live;
static size_t live_count, overruns, registered;
static int64_t left_to_do, broken;
static unsigned seed = 1;

static _Noreturn void fail(const struct error *err)
{
    fprintf(stderr, "fleet: %s\n", err->message);
    _exit(1);
}

static void count(struct node *node, const Cube__NodeResources *size, int64_t sign)
{
    node->cpus += (uint64_t)(sign * size->cpus);
    node->memory_mb += (uint64_t)(sign * size->memory_mb);
    node->disk_mb += (uint64_t)(sign * size->disk_mb);
    const Cube__NodeInfo *limit = &node->info;
    overruns += node->sandboxes.count > limit->max_sandboxes || node->cpus > limit->cpus ||
                node->memory_mb > limit->memory_mb || node->disk_mb > limit->disk_mb;
}

static bool serve_create(struct rpc_call *call, const void *request, void *context,
                         struct error *err)
{
    struct node *node = context;
    if (node->number < broken)
        return error_set(err, ERROR_UNAVAILABLE, "the node is out of order");
    const Cube__NodeSandboxSpec *spec = ((const Cube__NodeCreateRequest *)request)->spec;
    Cube__NodeSandbox sandbox = CUBE__NODE_SANDBOX__INIT;
    sandbox.sandbox_id = spec->sandbox_id;
    sandbox.state = CUBE__NODE_SANDBOX_STATE__NODE_STATE_RUNNING;
    sandbox.resources = spec->resources;
    sandbox.backend = node->info.backend;
    table_put(&node->sandboxes, spec->sandbox_id, message_copy(&sandbox));
    count(node, spec->resources, 1);
    return rpc_reply(call, &sandbox);
}

static bool serve_kill(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)call, (void)err;
    struct node *node = context;
    auto_message Cube__NodeSandbox *sandbox =
        table_remove(&node->sandboxes, ((const Cube__NodeSandboxRef *)request)->sandbox_id);
    if (sandbox)
        count(node, sandbox->resources, -1);
    return true;
}

static Cube__NodeReport *report_of(struct node *node)
{
    auto_free Cube__NodeSandbox **list = xcalloc(node->sandboxes.count + 1, sizeof(void *));
    Cube__NodeReport report = CUBE__NODE_REPORT__INIT;
    report.info = &node->info;
    report.template_ids = (char *[]){"base"};
    report.n_template_ids = 1;
    report.sandboxes = list;
    Cube__NodeSandbox *sandbox;
    table_foreach (sandbox, &node->sandboxes)
        list[report.n_sandboxes++] = sandbox;
    return message_copy(&report);
}

static bool serve_report(struct rpc_call *call, const void *request, void *node, struct error *err)
{
    (void)request, (void)err;
    auto_message Cube__NodeReport *report = report_of(node);
    return rpc_reply(call, report);
}

static void beat(void *node)
{
    for (bool first = true;; first = false) {
        struct error err;
        auto_message Cube__NodeReport *report = report_of(node);
        if (!rpc_call(scheduler, &cube__node_registry__descriptor, "Heartbeat", report, NULL,
                      &(struct rpc_options){.read_only = true}, &err))
            fail(&err);
        registered += first;
        task_sleep(first ? rand_r(&seed) % HEARTBEAT_MS : HEARTBEAT_MS);
    }
}

/* Of four kinds, each with a different resource that runs out first. */
static void start_node(const char *folder, int number)
{
    static const struct rpc_method methods[] = {
        {"Create", serve_create}, {"Kill", serve_kill}, {"Report", serve_report}};
    struct node *node = xnew(struct node);
    Cube__NodeInfo *info = &node->info;
    node->number = number;
    cube__node_info__init(info);
    info->node_id = xasprintf("node-%d", number);
    info->rpc_url = xasprintf("ipc://%s/%d.sock", folder, number);
    info->incarnation = "first";
    info->backend = "microvm";
    info->max_sandboxes = number % 4 == 0 ? 50 : 100;
    info->cpus = number % 4 == 1 ? 128 : 256;
    info->memory_mb = number % 4 == 2 ? 48 << 10 : 128 << 10;
    info->disk_mb = number % 4 == 3 ? 256 << 10 : 1024 << 10;
    info->max_starting = 32;
    struct rpc_server *server = rpc_server_new();
    rpc_server_add(server, &cube__node__descriptor, methods, ARRAY_SIZE(methods), node);
    struct error err;
    auto_free char *path = xasprintf("%s/%d.sock", folder, number);
    if (!rpc_server_listen(server, info->rpc_url, &err) ||
        (chmod(path, 0666) < 0 && !error_from_errno(&err, "open up %s", path)))
        fail(&err);
    task_start(beat, node);
}

static void create_some(void *unused)
{
    (void)unused;
    while (left_to_do-- > 0) {
        char key[ID_SIZE];
        random_hex(key, sizeof key);
        Cube__SandboxSpec spec = CUBE__SANDBOX_SPEC__INIT;
        spec.team = "default";
        spec.cpus = 1 + rand_r(&seed) % 3;
        spec.memory_mib = 256 << rand_r(&seed) % 3;
        Cube__Lifecycle lifecycle = CUBE__LIFECYCLE__INIT;
        Cube__Sandbox wanted = CUBE__SANDBOX__INIT;
        wanted.spec = &spec;
        wanted.lifecycle = &lifecycle;
        wanted.alias = "base";
        wanted.timeout_ms = 3600000;
        wanted.idempotency_key = key;
        Cube__SandboxCreateRequest request = CUBE__SANDBOX_CREATE_REQUEST__INIT;
        request.sandbox = &wanted;
        auto_message Cube__Sandbox *made = NULL;
        struct error err;
        if (rpc_call(scheduler, &cube__sandboxes__descriptor, "Create", &request, &made, NULL,
                     &err))
            array_append(live, live_count, xstrdup(made->spec->id));
        else if (strstr(err.message, "is full"))
            left_to_do = 0;
        else
            fail(&err);
    }
}

static void kill_some(void *unused)
{
    (void)unused;
    while (left_to_do-- > 0 && live_count > 0) {
        Cube__SandboxRef ref = CUBE__SANDBOX_REF__INIT;
        ref.team = "default";
        auto_free char *id = ref.id = live[--live_count];
        struct error err;
        if (!rpc_call(scheduler, &cube__sandboxes__descriptor, "Kill", &ref, NULL, NULL, &err))
            fail(&err);
    }
}

static void play(void *argument)
{
    char **argv = argument, line[64];
    struct error err;
    int64_t nodes;
    auto_free char *url = rpc_local_url("scheduler");
    scheduler = rpc_client_new(url, "the scheduler", &err);
    if (!scheduler ||
        !(text_to_int(argv[2], 1, 4096, &nodes) || error_set(&err, ERROR_INVALID, "bad COUNT")))
        fail(&err);
    for (int i = 0; i < nodes; i++)
        start_node(argv[1], i);
    while (registered < (size_t)nodes)
        task_sleep(10);

    while (task_wait_fd(STDIN_FILENO, EV_READ, TASK_FOREVER) && fgets(line, sizeof line, stdin)) {
        int64_t began = clock_monotonic_ns();
        left_to_do = strtol(line + strcspn(line, " "), NULL, 10);
        if (text_after(line, "break"))
            broken = left_to_do, left_to_do = 0;
        struct task_group clients = {0};
        for (int i = 0; i < CLIENTS; i++)
            task_group_start(&clients, text_after(line, "create") ? create_some : kill_some, NULL);
        task_group_wait(&clients);
        printf("%f %zu %zu\n", (double)(clock_monotonic_ns() - began) / 1e9, live_count, overruns);
        fflush(stdout);
    }
    _exit(0);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: fleet FOLDER COUNT\n", stderr);
        return 2;
    }
    task_run(play, argv);
}
