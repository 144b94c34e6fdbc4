/* The scheduler, with its database, and with nodes that only answer. */
#include "common/base/file.h"
#include "common/bundle/manifest.h"
#include "common/cluster/identity.h"
#include "proto/control.pb-c.h"
#include "proto/template.pb-c.h"
#include "scheduler/member/roster.h"
#include "tests/fuzz.d/daemon/rig.h"
#include "tests/fuzz.d/daemon/script.h"

/* A machine that has joined, and two things that no fuzzer would guess. */
static void prepare(void)
{
    require(roster_add(&(struct member){RIG_NODE, RIG_NODE, PEER_NODE, .expires_at = INT64_MAX},
                       SQL("DELETE FROM nodes"), NULL));

    auto_free char *file = file_read(RIG_HOME "/admin.key", KIB, NULL, NULL);
    const char *secret = text_trim(file);
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, secret, strlen(secret));
    Cube__KeyDigest key = CUBE__KEY_DIGEST__INIT;
    key.digest = digest;
    script_remember(&key);

    auto_identity struct identity identity = {0};
    auto_der ProtobufCBinaryData public_key = identity_begin(&identity);
    Cube__MemberSync sync = CUBE__MEMBER_SYNC__INIT;
    sync.public_key = public_key;
    script_remember(&sync);
}

#define SIZE "resources{cpus=1 memory_mb=256 disk_mb=1024}"
#define RUNNING "state=1 backend=container envd_version=1 memory_kept=1 " SIZE
#define NODE(id)                                                                                   \
    "info{node_id=" id " rpc_url=a address=192.0.2.1:8475 backend=container cpus=64 "              \
    "memory_mb=65536 disk_mb=3600000 max_sandboxes=8 max_starting=8 incarnation=a} "               \
    "template_ids=base"
#define HEARTBEAT(id) "NodeRegistry/Heartbeat " NODE(id)
#define TEAM "team=default "
#define SANDBOX TEAM "id=$SandboxSpec.id"
#define REF "ref{" SANDBOX "} "
#define ITS "sandbox_id=$SandboxSpec.id "
#define CREATE(spec, rest)                                                                         \
    "Sandboxes/Create sandbox{spec{" TEAM spec                                                     \
    "} alias=base timeout_ms=60000 idempotency_key=a " rest "}"
#define PLAIN CREATE("", "lifecycle{}")
#define DIGEST "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define EMPTY_FILE                                                                                 \
    "ac65cbb9e4ee2a51f8403de111fbc1a3c84a9e37260f8c04ee1ff57f2b3a4a0c" /* the digest of one */

static void seed_sandboxes(void)
{
    rig_steps(HEARTBEAT("n1"), CREATE("env{key=a value=b}", "lifecycle{} metadata{key=a value=b}"),
              "Sandboxes/Get " SANDBOX,
              "Sandboxes/List " TEAM "running=1 paused=1 limit=1 metadata{key=a value=b}",
              "Sandboxes/SetTimeout " REF "timeout_ms=3600000", "Sandboxes/Metrics " SANDBOX,
              "Sandboxes/Logs " SANDBOX, "Routes/Find " ITS, "Routes/Changes",
              "Sandboxes/Pause " REF, "Sandboxes/SetRetention " REF "paused_retention_ms=60000",
              "Sandboxes/Connect " REF "timeout_ms=60000",
              "Routes/Changes run=$RouteCursor.run revision=$RouteCursor.revision",
              "Sandboxes/Kill " SANDBOX, "Events/List " TEAM "limit=9",
              "Events/List " TEAM ITS "types=1 oldest_first=1 limit=1",
              "Ledger/Usage " TEAM "step=3600000 steps=2", "Ledger/Usage step=3600000 steps=1");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), CREATE("", "lifecycle{auto_pause=1 auto_resume=1}"), "wait 61",
              HEARTBEAT("n1") " sandboxes{" ITS "state=2 memory_kept=1}", "Routes/Wake " ITS,
              HEARTBEAT("n1") " deaths{" ITS "reason=a} sandboxes{sandbox_id=a} checkpoint_ids=a");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), PLAIN, "Checkpoints/Create " REF "name=a",
              "Checkpoints/List " TEAM "limit=1", "Checkpoints/History " SANDBOX,
              "Checkpoints/Diff " TEAM ITS, "Checkpoints/Rollback " TEAM ITS "name=a",
              "Checkpoints/Fork " REF "count=2 timeout_ms=60000",
              "Checkpoints/Delete " TEAM "name=$Checkpoint.id");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), "fail Node/Create", PLAIN, "wait 400", "Nodes/List",
              "Routes/FindSigner path=a operation=read signature=a");
    seed_end(false);
}

static void seed_accounts(void)
{
    rig_steps("Teams/Create team{name=a quota{sandboxes=2}} fields=sandboxes", "Teams/Get name=a",
              "Teams/Update team{name=a backend=container} fields=backend", "Teams/List",
              "Teams/CreateKey team=a name=b role=1", "Teams/ListKeys team=a",
              "Teams/RenameKey team=a id=$ApiKey.id name=a", "Teams/DeleteKey team=a id=$ApiKey.id",
              "Ledger/AddAudit id=a entries{team=a method=a path=/a status=1}",
              "Ledger/ListAudit team=a done=1 refused=1 limit=1");
    seed_end(true);
#define USAGE "Ledger/Usage " TEAM "step=3600000 steps=2"
    rig_steps(HEARTBEAT("n1"), PLAIN, "wait 2", USAGE, "Sandboxes/Kill " SANDBOX, "wait 6", USAGE);
    seed_end(true);
    rig_steps("Teams/Authenticate digest=$KeyDigest.digest");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"),
              "Webhooks/Create " TEAM "name=a url=https://web.test/a types=63 enabled=1 secret=a",
              "Webhooks/Update webhook{" TEAM "id=$Webhook.id name=b enabled=1} set_enabled=1",
              "Webhooks/Get " TEAM "id=$Webhook.id", "Webhooks/List " TEAM,
              "Webhooks/Attempts " TEAM "webhook_id=$Webhook.id limit=1",
              "Webhooks/Delete " TEAM "id=$Webhook.id");
    seed_end(true);
}

static void seed_attachments(void)
{
    rig_steps(HEARTBEAT("n1"), "Secrets/Create " TEAM "name=a value=b metadata{key=a value=b}",
              "Secrets/Update " TEAM "name=a value=a", "Secrets/Get " TEAM "name=a",
              "Secrets/List " TEAM "limit=1", PLAIN,
              "Network/Update " TEAM ITS "policy{allow=web.test deny=0.0.0.0/0 rules{"
              "domain=web.test headers{name=a value{text='${e2b.secrets.a}'}}}}",
              "Secrets/Reveal " TEAM ITS "texts{text='${e2b.secrets.a}'}",
              "Network/Log " TEAM ITS "limit=1",
              "Network/Explain " TEAM ITS "host=web.test port=443",
              "Secrets/Delete " TEAM "name=a");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), PLAIN,
              "Network/Update " TEAM ITS "policy{rules{domain=web.test headers{name=a}}}");
    seed_end(false);
    rig_steps(HEARTBEAT("n1"), "Volumes/Create " TEAM "name=a", "Volumes/List " TEAM,
              "Volumes/Get " TEAM "id=$Volume.id",
              "Volumes/Locate id=$Volume.id token=$Volume.token",
              CREATE("mounts{name=a path=/a}", "lifecycle{}"), "Sandboxes/Kill " SANDBOX,
              "Volumes/Delete " TEAM "id=$Volume.id");
    seed_end(true);
}

static void seed_templates(void)
{
#define TEMPLATE TEAM "name=$TemplateRecord.id "
#define BUILD TEMPLATE "build_id=$TemplateBuild.id "
    rig_steps(HEARTBEAT("n1"), "Templates/RequestBuild " TEAM "name=a tags=b " SIZE,
              "Templates/FindUpload " TEMPLATE "hash=" DIGEST,
              "Templates/FindUpload " TEMPLATE "hash=" DIGEST, "Templates/BuildStatus " BUILD,
              "Templates/Upload token=$TemplateUploadTicket.token attempt=a data=a last=1",
              "lie Builder/Watch state=1 log{level=a message=a}",
              "Templates/StartBuild " BUILD "recipe{stages{template_name=base steps{args=a}}}",
              "Templates/BuildStatus " BUILD "limit=9 wait_ms=100", "wait 1",
              "Templates/Get " TEMPLATE, CREATE("", "lifecycle{} alias=a:b"),
              "Sandboxes/Kill " SANDBOX, "wait 11", "Templates/AssignTags " TEAM "name=a:b tags=a",
              "Templates/List " TEAM, "Templates/Publish " TEMPLATE "is_public=1",
              "Templates/RemoveTags " TEMPLATE "tags=a",
              "Templates/RequestBuild " TEAM "name=a " SIZE, "Templates/CancelBuild " BUILD,
              "Templates/Delete " TEMPLATE);
    seed_end(true);
}

static void seed_nodes(void)
{
    rig_steps(HEARTBEAT("n1"), PLAIN, "node " HEARTBEAT("n2"),
              "node Members/Sync public_key=$MemberSync.public_key",
              "Members/Sync public_key=$MemberSync.public_key role=proxy name=a",
              "node Members/Probe", "Drains/Cordon node=n2", "Drains/Uncordon node=n2",
              "Drains/Start node=n1", "Drains/Watch node=n1", "Nodes/Prune node_id=n1",
              "Nodes/CreateToken roles=node name=a lifetime_seconds=60", "Nodes/List",
              "SharedStore/Status", "SharedStore/Tidy");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), "Volumes/Create " TEAM "name=a",
              CREATE("mounts{name=a path=/a}", "lifecycle{}"), "node " HEARTBEAT("n2"),
              "Drains/Start node=n1", "Drains/Watch node=n1 wait_ms=100");
    seed_end(true);
    rig_steps(HEARTBEAT("n1"), "Nodes/Remove node_id=n1", "node Teams/List");
    seed_end(false);
    rig_steps("node " HEARTBEAT("n2"), "Volumes/Create " TEAM "name=a", PLAIN,
              "Nodes/Remove node_id=n2", "wait 400", "Nodes/Remove node_id=n2 force=1");
    seed_end(false);
    rig_steps(HEARTBEAT("n1"), CREATE("cpus=40", "lifecycle{}"),
              CREATE("cpus=40", "lifecycle{} idempotency_key=b"), "Sandboxes/Kill " SANDBOX);
    seed_end(true);
}

/* Each would overflow as it is added to the time of day. */
static void seed_durations(void)
{
#define AGES "9223372036854775807"
    static const char *const calls[] = {
        "Nodes/CreateToken roles=node lifetime_seconds=" AGES,
        "Teams/Update team{name=default quota{timeout_seconds=" AGES "}} fields=timeout_seconds",
        "Sandboxes/SetTimeout " REF "timeout_ms=" AGES,
        "Sandboxes/SetRetention " REF "paused_retention_ms=" AGES,
        "Checkpoints/Fork " REF "count=1 timeout_ms=" AGES,
        CREATE("", "lifecycle{paused_retention_ms=" AGES "} idempotency_key=b"),
    };
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
        rig_steps(HEARTBEAT("n1"), PLAIN,
                  "Teams/Update team{name=default quota{}} fields=timeout_seconds", calls[i]);
        seed_end(false);
    }
}

static void seed(void)
{
    seed_sandboxes();
    seed_accounts();
    seed_attachments();
    seed_templates();
    seed_nodes();
    seed_durations();
}

const struct rig rig = {
    .name = "rpc-scheduler",
    .files =
        "scheduler/*/service.c scheduler/team/team.c scheduler/team/key.c "
        "scheduler/secret/secret.c scheduler/sandbox/reconcile.c scheduler/template/catalogue.c "
        "scheduler/template/builds.c scheduler/template/upload.c scheduler/journal/audit.c "
        "scheduler/journal/events.c scheduler/meter/report.c scheduler/move/drain.c",
    .settings = "[cluster]\naddress = 192.0.2.2\n[queue]\nwait_when_full = yes\n[store]\nfolder "
                "= " RIG_CACHE "\n",
    .peers =
        (const ProtobufCServiceDescriptor *const[]){
            &cube__node__descriptor, &cube__network__descriptor, &cube__builder__descriptor,
            &cube__node_volumes__descriptor, &cube__node_bundles__descriptor, NULL},
    .replies =
        (const char *const[]){
            "Node/Create " RUNNING, "Node/Resume " RUNNING, "Node/Rollback " RUNNING,
            "Node/Pause " RUNNING " state=2", "Node/Checkpoint memory_kept=1 size_bytes=4096",
            "Builder/Watch state=2",
            "NodeBundles/Pack version=1 files{path=a digest=" EMPTY_FILE "}", NULL},
    .takes_nodes = true,
    .prepare = prepare,
    .seed = seed,
};
