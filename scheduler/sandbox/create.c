#include "scheduler/sandbox/create.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/queue.h"
#include "scheduler/shared/source.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/team.h"
#include "scheduler/volume/place.h"

enum {
    SANDBOX_ID_SIZE = 21,
    TOKEN_SIZE = 65,
    NODES_TRIED_MAX = 8,
};

static bool start_on_node(const Cube__Sandbox *sandbox, Cube__NodeSandbox **started,
                          struct error *err)
{
    const Cube__SandboxSpec *spec = sandbox->spec;
    Cube__NodeResources resources = CUBE__NODE_RESOURCES__INIT;
    resources.cpus = spec->cpus;
    resources.memory_mb = spec->memory_mib;
    resources.disk_mb = spec->disk_mib;

    Cube__NodeSandboxSpec wanted = CUBE__NODE_SANDBOX_SPEC__INIT;
    wanted.sandbox_id = spec->id;
    wanted.team_id = spec->team;
    wanted.template_id = spec->build_id;
    wanted.checkpoint_id = spec->checkpoint_id;
    wanted.resources = &resources;
    wanted.environment = spec->env;
    wanted.n_environment = spec->n_env;
    wanted.access_token = spec->access_token;
    wanted.required_backend = spec->backend;
    wanted.network = spec->network;
    wanted.mounts = spec->mounts;
    wanted.n_mounts = spec->n_mounts;

    Cube__NodeCreateRequest request = CUBE__NODE_CREATE_REQUEST__INIT;
    request.spec = &wanted;
    bool saved = *spec->checkpoint_id;
    return volume_check_mounts(spec, sandbox->node, err) &&
           source_call(saved ? BUNDLE_KIND(CHECKPOINT) : BUNDLE_KIND(TEMPLATE),
                       saved ? spec->checkpoint_id : spec->build_id, sandbox->node, "Create",
                       &request, started, err);
}

static bool save_started(struct record *record, const Cube__NodeSandbox *started, const char *head,
                         struct error *err)
{
    Cube__SandboxSpec spec = *record->sandbox->spec;
    spec.backend = started->backend;
    if (started->resources) {
        spec.cpus = started->resources->cpus;
        spec.memory_mib = started->resources->memory_mb;
        spec.disk_mib = started->resources->disk_mb;
    }
    Cube__Sandbox next = *record->sandbox;
    next.spec = &spec;
    next.state = CUBE__SANDBOX_STATE__SANDBOX_STATE_RUNNING;
    next.envd_version = started->envd_version;
    next.started_at = clock_wall_ms();
    next.end_at = next.started_at + next.timeout_ms;
    return record_save_with(record, &next, *head ? CHECKPOINT_SET_HEAD(spec.id, head) : NULL, err);
}

static bool admit(const Cube__Sandbox *draft, struct placement_request *request, struct error *err)
{
    const Cube__Team *team = team_find(draft->spec->team, err);
    if (!team || !team_constrain(team, request, err))
        return false;
    struct usage used = usage_of_team(team->name);
    request->team_starting = (size_t)used.starting;
    /* A pause at the deadline cannot be refused, so room for it is asked for now. */
    return quota_check_timeout(team, draft->timeout_ms, err) &&
           quota_check_duration("retention", draft->lifecycle->paused_retention_ms, err) &&
           quota_check_running(team, used, request->size, err) &&
           (!draft->lifecycle->auto_pause || quota_check_paused(team, used, err));
}

static struct record *make_record(const Cube__Sandbox *draft, const char *node, const char *backend)
{
    char id[SANDBOX_ID_SIZE], secret[TOKEN_SIZE], traffic_token[TOKEN_SIZE] = "";
    random_id(id, sizeof id);
    random_hex(secret, sizeof secret);
    /* The proxy reads the id from it when a request names no sandbox. */
    auto_free char *access_token = xasprintf("%s_%s", id, secret);
    if (draft->spec->ingress && draft->spec->ingress->private_traffic)
        random_hex(traffic_token, sizeof traffic_token);
    Cube__SandboxSpec spec = *draft->spec;
    spec.id = id;
    spec.backend = (char *)backend;
    spec.access_token = access_token;
    spec.traffic_token = traffic_token;
    Cube__Sandbox sandbox = *draft;
    sandbox.spec = &spec;
    sandbox.node = (char *)node;
    sandbox.state = CUBE__SANDBOX_STATE__SANDBOX_STATE_STARTING;
    return record_new(&sandbox);
}

struct reservation {
    const Cube__Sandbox *draft;
    const char *tried[NODES_TRIED_MAX];
    size_t tried_count;
    struct record *record;
};

/* Does not wait, so the room that it finds is still there when it takes it. It takes none, and
 * succeeds, if a repeat of this create has got there first. */
static bool reserve(void *argument, struct error *err)
{
    struct reservation *reservation = argument;
    const Cube__Sandbox *draft = reservation->draft;
    if (record_has_repeat(draft->spec->team, draft->idempotency_key))
        return true;
    struct placement_request request = placement_request_of(draft->spec, false);
    request.size.starting = 1;
    request.cpu_features |= draft->guest_cpu_features;
    request.node = draft->node;
    request.avoid = reservation->tried;
    request.avoid_count = reservation->tried_count;
    const char *node = admit(draft, &request, err) ? node_place(&request, err) : NULL;
    if (!node)
        return false;
    reservation->tried[reservation->tried_count++] = node;
    reservation->record = make_record(draft, node, placement_backend(node_info(node), &request));
    return true;
}

/* Whether another node might do better. It may have a sound copy, or the right CPU. */
static bool is_refusal(const struct error *err)
{
    return err->code == ERROR_UNAVAILABLE || err->code == ERROR_NO_SPACE ||
           err->code == ERROR_CORRUPT;
}

static Cube__Sandbox *repeat(const struct record *record, const Cube__Sandbox *draft,
                             struct error *err)
{
    if (text_equal(record->sandbox->request_digest, draft->request_digest))
        return message_copy(record->sandbox);
    error_format(err, ERROR_CONFLICT, "this Idempotency-Key was used for a different request");
    return NULL;
}

Cube__Sandbox *create_sandbox(const Cube__Sandbox *draft, const char *head, struct error *err)
{
    struct reservation reservation = {.draft = draft};
    while (reservation.tried_count < NODES_TRIED_MAX) {
        auto_record struct record *record =
            record_lock_repeat(draft->spec->team, draft->idempotency_key);
        if (record)
            return repeat(record, draft, err);
        /* With no other node to try, the last refusal is the cause to report. */
        if (!queue_admit(draft->spec->team, reserve, &reservation,
                         reservation.tried_count == 0 ? err : NULL))
            return NULL;
        record = take_pointer(&reservation.record);
        if (!record)
            continue;

        auto_message Cube__NodeSandbox *started = NULL;
        if (start_on_node(record->sandbox, &started, err)) {
            if (!save_started(record, started, head, err))
                return NULL;
            const Cube__Sandbox *sandbox = record->sandbox;
            log_info("sandbox %s of team %s started from %s on node %s", sandbox->spec->id,
                     sandbox->spec->team, sandbox->alias, sandbox->node);
            return message_copy(sandbox);
        }
        log_warn("sandbox %s did not start on node %s: %s", record->sandbox->spec->id,
                 record->sandbox->node, err->message);
        if (!is_refusal(err))
            return NULL;
        node_note_refusal(record->sandbox->node, draft->spec->team);
    }
    return NULL;
}
