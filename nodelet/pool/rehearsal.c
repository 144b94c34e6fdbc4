#include "nodelet/pool/rehearsal.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/channel/channel.h"
#include "common/http/client.h"
#include "nodelet/backend/backend.h"
#include "nodelet/machine/launch.h"

enum {
    REHEARSALS = 3,
    TIMEOUT_MS = 5000,
    REPLY_MAX = 64 << 10,
    ENVELOPE_SIZE = 5,
    SETTLE_MS = 200, /* several of a guest kernel's grace periods */
};

static int64_t timeout(void)
{
    return TIMEOUT_MS * time_scale();
}

/* As the SDKs send a command. In an image with no shell it fails, harmlessly. */
static void send_command(const struct machine *machine, const char *token)
{
    static const char start[] = "{\"process\":{\"cmd\":\"/bin/bash\","
                                "\"args\":[\"-l\",\"-c\",\"/bin/true\"]},\"stdin\":false}";
    char body[ENVELOPE_SIZE + sizeof(start) - 1] = {[ENVELOPE_SIZE - 1] = sizeof(start) - 1};
    memcpy(body + ENVELOPE_SIZE, start, sizeof(start) - 1);
    struct error err;
    int fd = channel_dial(machine->channel, CHANNEL_ENVD_PORT, timeout(), &err);
    if (fd < 0)
        return;
    auto_http_client struct http_client *client = http_client_new(transport_new(fd), timeout());
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/connect+json");
    http_headers_add(&headers, "X-Access-Token", token);
    http_client_begin(client, "POST", "localhost", "/process.Process/Start", &headers,
                      sizeof(body));
    if (http_client_write(client, body, sizeof(body), &err) && http_client_end(client, &err) &&
        http_client_response(client, &err))
        free(http_client_read_all(client, REPLY_MAX, NULL, &err));
}

void rehearsal_warm(const struct machine *machine)
{
    Cube__AgentExec command = CUBE__AGENT_EXEC__INIT;
    command.shell = (char *)"env true";
    int status;
    struct error ignored;
    channel_exec(machine->channel, &command, NULL, NULL, &status, timeout(), &ignored);
    if (machine->backend->shares_kernel)
        return;
    /* The agent has no token yet, so this goes only as far as its refusal. */
    send_command(machine, "none");
    channel_call(machine->channel, "Metrics", NULL, NULL, timeout(), &ignored);
    Cube__AgentSync sync = CUBE__AGENT_SYNC__INIT;
    channel_call(machine->channel, "Sync", &sync, NULL, timeout(), &ignored);
    task_sleep(SETTLE_MS);
}

static bool rehearse(const char *folder, const Cube__StoredCheckpoint *manifest, struct error *err)
{
    const struct machine_source source = {backend_named(manifest->backend), .checkpoint = folder,
                                          .rehearsal = true};
    struct machine_resources resources = machine_resources_from_message(manifest->resources);
    char name[21], token[33];
    random_id(name, sizeof name);
    random_id(token, sizeof token);
    Cube__NodeSandboxSpec spec = CUBE__NODE_SANDBOX_SPEC__INIT;
    spec.sandbox_id = name;
    spec.access_token = token;

    struct machine *machine = machine_create(&source, &resources, err);
    bool claimed = machine && launch_claim(machine, manifest->launch, &spec, err);
    if (claimed)
        send_command(machine, token);
    bool learnt = claimed && source.backend->learn(machine, folder, err);
    machine_destroy_later(machine);
    return learnt;
}

void rehearsal_run(const char *folder, const Cube__StoredCheckpoint *manifest)
{
    struct error err = {0};
    for (int i = 0; i < REHEARSALS && backend_named(manifest->backend)->learn; i++) {
        if (!rehearse(folder, manifest, &err)) {
            log_warn("rehearse a start from %s: %s", folder, err.message);
            return;
        }
    }
}
