/* The nodelet, with backends whose machines are a folder and nothing more, and agents that only
 * answer. Template builds and volumes fail where they would run a program or mount a disk. */
#include <sys/eventfd.h>

#include "common/base/file.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/backend/backend.h"
#include "nodelet/door/links.h"
#include "nodelet/machine/cgroup.h"
#include "proto/cluster.pb-c.h"
#include "tests/fuzz.d/daemon/rig.h"

/* Without it, machines have no groups. */
REPLACE_WITH(cgroup_setup, true);

static bool measure(const struct cgroup *group, struct cgroup_usage *usage, struct error *err)
{
    (void)group, (void)err;
    *usage = (struct cgroup_usage){.cpu_ns = 1, .memory = 64 * MIB};
    return true;
}
REPLACE(cgroup_measure, measure);

/* A machine's process is a descriptor that becomes readable when it is signalled. */
static int open_process(pid_t pid, uint64_t start_time)
{
    (void)pid, (void)start_time;
    return eventfd(0, EFD_CLOEXEC);
}
REPLACE(process_open, open_process);

static bool end_process(int pidfd, int signal)
{
    (void)signal;
    return eventfd_write(pidfd, 1) == 0;
}
REPLACE(process_signal, end_process);

/* So that the switch seems to be installed. */
static char *find_program(const char *name)
{
    (void)name;
    return xstrdup("/dev/null");
}
REPLACE(paths_program, find_program);

static tunnel_dialer *dial;

static void keep_dialer(tunnel_dialer *dialer)
{
    dial = dialer;
}
REPLACE(links_door_offer_tunnel, keep_dialer);
REPLACE_WITH(links_door_open, true);

static void dial_in_vain(void *unused)
{
    struct error refusal;
    require(dial("a", 1, unused, &refusal) < 0);
}

static bool call_agent(const char *channel, const char *method, const void *request, void *reply,
                       int64_t timeout_ms, struct error *err)
{
    (void)channel, (void)request, (void)timeout_ms;
    /* A proxy may ask for a sandbox in the midst of any operation. */
    task_start(dial_in_vain, NULL);
    return rig_answer(&cube__agent__descriptor, method, reply, err);
}
REPLACE(channel_call, call_agent);

static bool probe(struct error *err)
{
    (void)err;
    return true;
}

static bool start(struct machine *machine, const struct machine_source *source, struct error *err)
{
    machine->memory_restored = source->checkpoint && machine->backend->keeps_memory;
    return machine_set_process(machine, INT32_MAX, err);
}

static bool save(struct machine *machine, const struct checkpoint_request *request, uint64_t *size,
                 struct error *err)
{
    (void)machine;
    auto_free char *path = xasprintf("%s/a", request->folder);
    *size = 1;
    return file_replace(path, "a", *size, 0600, err);
}

static bool proceed(struct machine *machine, struct error *err)
{
    (void)machine, (void)err;
    return true;
}

static bool attach(struct machine *machine, const Cube__NodeMount *mount, struct error *err)
{
    (void)machine, (void)err;
    require(text_equal(mount->host_path, RIG_CACHE) && mount->read_only);
    return true;
}

#define OPERATIONS                                                                                 \
    .probe = probe, .start = start, .checkpoint = save, .proceed = proceed, .mount = attach

static const struct backend container = {"container", .shares_kernel = true, OPERATIONS};
static const struct backend microvm = {"microvm", .keeps_memory = true, OPERATIONS};
REPLACE(backend_container, container);
REPLACE(backend_microvm, microvm);

#define CREATE(id, fields) "Node/Create spec{sandbox_id=" id " access_token=a team_id=a " fields "}"
#define SNAPSHOT "bundle{kind=1 id=b} "
#define COPY "delivery{id=a bundle{kind=1 id=a}} "
#define CHUNK "chunk{digest=$BundleChunk.digest} "

static void seed_life(const char *create)
{
    rig_steps(create, "Node/Metrics sandbox_id=a",
              "lie Agent/ListChanges changes{path=/a mode=040755} changes{path=/a/b mode=0100644}",
              "Node/Logs sandbox_id=a", "Node/Checkpoint sandbox_id=a checkpoint_id=b",
              "lie Agent/ListChanges changes{path=/a mode=040755} changes{path=/a/b mode=0100644 "
              "size=1} changes{path=/b}",
              "Node/Diff sandbox_id=a checkpoint_id=b",
              "Node/Rollback sandbox_id=a checkpoint_id=b", CREATE("b", "checkpoint_id=b"),
              "Node/Pause sandbox_id=a", "Node/Report", "wait 6", "Node/Resume sandbox_id=a",
              "Network/Update sandbox_id=a policy{no_internet=1}", "Network/Log sandbox_id=a",
              "Network/Explain sandbox_id=a", "Node/Pause sandbox_id=b files_only=1",
              "Node/Kill sandbox_id=a", "Node/DeleteCheckpoint checkpoint_id=b");
    seed_end(true);
}

static void seed(void)
{
    seed_life(
        CREATE("a", "template_id=base environment{key=a value=b} mounts{name=host:a path=/a}"));
    seed_life(CREATE("a", "template_id=base required_backend=microvm"));
    rig_steps(CREATE("a", "template_id=base"), "Node/Checkpoint sandbox_id=a checkpoint_id=b",
              "NodeBundles/List", "NodeBundles/Find kind=1 id=b", "NodeBundles/Pack kind=1 id=b",
              "NodeBundles/Send " SNAPSHOT "path=$BundleFile.path " CHUNK,
              "NodeBundles/Offer " COPY "file{path=a size=$BundleFile.size}",
              "NodeBundles/Receive delivery_id=a path=a object=$ChunkObject.object " CHUNK,
              "NodeBundles/Seal " COPY "file{path=a size=$BundleFile.size "
              "digest=$BundleFile.digest chunks{digest=$BundleChunk.digest}}",
              "NodeBundles/Abandon id=a", "NodeBundles/Drop kind=1 id=b");
    seed_end(true);
    rig_steps("NodeBundles/Offer " COPY "file{path=manifest}",
              "NodeBundles/Install id=a bundle{kind=1 id=a} paths=manifest",
              "NodeVolumes/Create id=a size_mib=16", "NodeVolumes/Locate id=a",
              "NodeVolumes/Delete id=a");
    seed_end(false);
    rig_steps("Builder/Upload team=a hash=a attempt=a data=a",
              "Builder/Upload team=a hash=a attempt=a offset=1 data=b last=1",
              "Builder/FindUpload team=a hash=a", "Builder/MakeBuiltin name=base",
              "Builder/Start team=a build_id=a resources{cpus=1 memory_mb=256 disk_mb=1024} "
              "recipe{stages{template_name=base steps{kind=5 args=a args=b}}}",
              "Builder/Watch build_id=a limit=9 wait_ms=100", "Builder/Retain build_ids=a",
              "Builder/Retain build_ids=b");
    seed_end(true);
}

const struct rig rig = {
    .name = "rpc-nodelet",
    .files = "nodelet/service/service.c nodelet/bundle/service.c nodelet/build/service.c "
             "nodelet/build/upload.c nodelet/sandbox/lifecycle.c nodelet/sandbox/monitor.c "
             "nodelet/checkpoint/diff.c",
    .settings = "[node]\nbackend = container\nother_backends = microvm\npool = 0\n"
                "[host_folders]\nallow = a=" RIG_CACHE "\n",
    .peers = (const ProtobufCServiceDescriptor *const[]){&cube__agent__descriptor,
                                                         &cube__switch__descriptor,
                                                         &cube__node_registry__descriptor,
                                                         &cube__members__descriptor, NULL},
    .replies = (const char *const[]){"Agent/Ping envd_version=1",
                                     "Agent/ReadLog entries{wall_ms=1 message=a}", NULL},
    .seed = seed,
};
