#include "scheduler/checkpoint/fork.h"

#include "common/base/alloc.h"
#include "scheduler/checkpoint/capture.h"
#include "scheduler/checkpoint/index.h"
#include "scheduler/sandbox/create.h"
#include "scheduler/sandbox/lifecycle.h"
#include "scheduler/team/quota.h"
#include "scheduler/team/team.h"

enum {
    CHILDREN_AT_ONCE = 8
};

struct fork {
    const Cube__ForkRequest *request;
    Cube__Sandbox *parent;
    char id[CHECKPOINT_ID_SIZE], head[CHECKPOINT_ID_SIZE];
    Cube__ForkResults *results;
    size_t started;
};

/* The parent is locked only while it is saved, so it can be killed while its children start. */
static bool save_parent(struct fork *fork, struct error *err)
{
    const Cube__ForkRequest *request = fork->request;
    auto_record struct record *record = record_lock_ref(request->ref, err);
    const Cube__Team *team = record ? team_find(request->ref->team, err) : NULL;
    if (!team || !quota_check_timeout(team, request->timeout_ms, err) ||
        !lifecycle_require_running(record, "fork it", err) ||
        !checkpoint_head(request->ref->id, fork->head, err))
        return false;
    auto_message Cube__NodeCheckpoint *taken = capture_take(record, fork->id, false, err);
    if (!taken)
        return false;
    fork->parent = message_copy(record->sandbox);
    fork->results->saved = capture_saved_state(taken);
    return true;
}

static Cube__ForkResult *start_child(struct fork *fork, size_t number)
{
    /* A client's key cannot hold a space, so this one is no other sandbox's. */
    auto_free char *key = xasprintf("%s %zu", fork->request->idempotency_key, number);
    Cube__SandboxSpec spec = *fork->parent->spec;
    spec.checkpoint_id = fork->id;
    Cube__Sandbox draft = *fork->parent;
    draft.spec = &spec;
    draft.timeout_ms = fork->request->timeout_ms;
    draft.idempotency_key = key;
    draft.request_digest = fork->request->request_digest;

    struct error err;
    auto_message Cube__Sandbox *child = create_sandbox(&draft, fork->head, &err);
    Cube__ForkResult result = CUBE__FORK_RESULT__INIT;
    if (child) {
        /* A hundred copies of these could be more than one message may hold. */
        Cube__SandboxSpec brief_spec = *child->spec;
        brief_spec.n_env = 0;
        Cube__Sandbox brief = *child;
        brief.spec = &brief_spec;
        brief.n_metadata = 0;
        result.sandbox = &brief;
        return message_copy(&result);
    }
    result.error_code = err.code;
    result.error_message = err.message;
    return message_copy(&result);
}

static void start_children(void *argument)
{
    struct fork *fork = argument;
    while (fork->started < fork->request->count) {
        size_t number = fork->started++;
        fork->results->results[number] = start_child(fork, number);
    }
}

Cube__ForkResults *fork_sandbox(const Cube__ForkRequest *request, struct error *err)
{
    if (request->count < 1 || request->count > FORK_COUNT_MAX) {
        error_format(err, ERROR_INVALID, "count must be from 1 to %d", FORK_COUNT_MAX);
        return NULL;
    }
    auto_message Cube__ForkResults *results = xnew(Cube__ForkResults);
    cube__fork_results__init(results);
    struct fork fork = {.request = request, .results = results};
    checkpoint_hold(fork.id, NULL);
    bool saved = save_parent(&fork, err);
    if (saved) {
        results->results = xcalloc(request->count, sizeof(void *));
        results->n_results = request->count;
        struct task_group group = {0};
        for (size_t i = 0; i < MIN(request->count, CHILDREN_AT_ONCE); i++)
            task_group_start(&group, start_children, &fork);
        task_group_wait(&group);
        capture_discard(fork.parent->node, fork.id);
        message_free(fork.parent);
    }
    checkpoint_release(fork.id);
    return saved ? take_pointer(&results) : NULL;
}
