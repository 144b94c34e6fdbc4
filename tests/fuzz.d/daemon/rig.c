#include "tests/fuzz.d/daemon/rig.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <xxhash.h>

#include "common/base/file.h"
#include "common/cluster/link.h"
#include "common/config/config.h"
#include "common/loop/daemon.h"
#include "common/loop/loop.h"
#include "common/rpc/answer.h"
#include "common/rpc/client.h"
#include "tests/fuzz.d/daemon/copy.h"
#include "tests/fuzz.d/daemon/script.h"

enum {
    STEPS_MAX = 48,
    CALL_TIMEOUT_MS = 30000,
    SHORT_WAIT_MS = 256,
    /* A check costs as much as many inputs, so that share of them get one. Seeds all do. */
    LEAK_CHECK_EVERY = 32,
};

enum action {
    CALL,      /* method `which`; `value` is an idempotency key, if it is not zero */
    NODE_CALL, /* likewise */
    LIE,       /* as a peer's method `which`; `value` is the error code */
    WAIT,      /* the square of `value`, in tenths of a second */
    ACTION_COUNT
};

/* A message follows each but a WAIT. */
struct step {
    uint8_t action, which, value;
};

struct method {
    const ProtobufCServiceDescriptor *service;
    const ProtobufCMethodDescriptor *type;
    /* Of a peer's: what it says next. */
    void *lie;
    enum error_code failure;
};

static struct methods {
    struct method *all;
    size_t count;
} served, called;

static const struct daemon *subject;
static struct rpc_server *server;
static size_t unanswered;
static bool refused;
static bool seeding;

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *data, size_t size));
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int fuzz_daemon(const struct daemon *daemon, int argc, char **argv)
{
    subject = daemon;
    return LLVMFuzzerRunDriver(&argc, &argv, LLVMFuzzerTestOneInput);
}
REPLACE(daemon_main, fuzz_daemon);

static void note_methods(struct rpc_server *own, const ProtobufCServiceDescriptor *service,
                         const struct rpc_method *methods, size_t count, void *context)
{
    extern typeof(rpc_server_add) __real_rpc_server_add;
    __real_rpc_server_add(own, service, methods, count, context);
    server = own;
    for (size_t i = 0; i < count; i++) {
        struct method method = {.service = service};
        method.type = protobuf_c_service_descriptor_get_method_by_name(service, methods[i].name);
        array_append(served.all, served.count, method);
    }
}
REPLACE(rpc_server_add, note_methods);

/* Calls come through no socket, so nng need not start its threads. */
REPLACE_WITH(nng_rep0_open, 0);
REPLACE_WITH(nng_socket_set_size, 0);
REPLACE_WITH(nng_aio_alloc, 0);
REPLACE_WITH(nng_ctx_open, 0);
REPLACE_WITH(nng_ctx_recv, 0);
REPLACE_WITH(rpc_server_listen, true);
REPLACE_WITH(link_listen, true);
REPLACE_WITH(rpc_client_connected, true);

static struct rpc_client *new_client(const char *url, const char *peer, struct error *err)
{
    (void)url, (void)peer, (void)err;
    return xmalloc(1);
}
REPLACE(rpc_client_new, new_client);

static void free_client(struct rpc_client *client)
{
    free(client);
}
REPLACE(rpc_client_free, free_client);

/* A fork has no threads. */
static bool work_here(bool (*work)(void *argument, struct error *err), void *argument,
                      struct error *err)
{
    task_sleep(0);
    return work(argument, err);
}
REPLACE(task_offload, work_here);

/* What follows the method's name at the start of `text`, or NULL. */
static const char *after_name(const struct method *method, const char *text)
{
    auto_free char *name = xasprintf("%s/%s", method->service->short_name, method->type->name);
    const char *rest = text_after(text, name);
    return rest && (!*rest || *rest == ' ') ? rest : NULL;
}

static void *usual_reply(const struct method *method)
{
    const char *fields = NULL;
    for (const char *const *reply = rig.replies; *reply && !fields; reply++)
        fields = after_name(method, *reply);
    return script_message(method->type->output, fields ?: "");
}

bool rig_answer(const ProtobufCServiceDescriptor *service, const char *name, void *reply,
                struct error *err)
{
    struct method *method = called.all;
    while (method->service != service || !text_equal(method->type->name, name))
        require(++method < called.all + called.count);
    /* What the caller holds may change while it waits. */
    task_sleep(0);
    auto_message void *message = take_pointer(&method->lie) ?: usual_reply(method);
    enum error_code failure = method->failure;
    method->failure = ERROR_NONE;
    if (failure)
        return error_set(err, failure, "the peer refuses");
    if (reply)
        *(void **)reply = take_pointer(&message);
    return true;
}

static bool call_peer(struct rpc_client *client, const ProtobufCServiceDescriptor *service,
                      const char *method, const void *request, void *reply,
                      const struct rpc_options *options, struct error *err)
{
    (void)client, (void)options;
    auto_message void *sent = message_copy(request);
    script_remember(sent);
    return rig_answer(service, method, reply, err);
}
REPLACE(rpc_call, call_peer);

static void start(void *unused)
{
    (void)unused;
    struct error err = {0};
    if (!config_load(RIG_HOME "/cubicle.conf", &err) || !subject->configure(&err) ||
        !subject->start(&err))
        fuzz_fail(__FILE__, __LINE__, err.message);
    if (rig.prepare)
        rig.prepare();
}

/* Until nothing is left to do but to wait long. */
static void settle(void)
{
    event_base_loop(loop_base(), EVLOOP_NONBLOCK);
    for (int64_t ms = 4; unanswered > 0 && ms <= SHORT_WAIT_MS; ms *= 4) {
        copy_pass_time(ms);
        event_base_loop(loop_base(), EVLOOP_NONBLOCK);
    }
}

static void put_file(const char *folder, const char *name, const char *text)
{
    auto_free char *path = xasprintf("%s/%s", folder, name);
    require(folder_make(folder, 0700, NULL) && file_replace(path, text, strlen(text), 0600, NULL));
}

static void start_once(void)
{
    if (server)
        return;
    setenv("CUBE_HOME", RIG_HOME, true);
    setenv("CUBE_CACHE", RIG_CACHE, true);
    put_file(RIG_HOME, "cubicle.conf", rig.settings);
    require(folder_make(RIG_HOME "/run", 0700, NULL) &&
            folder_make(RIG_HOME "/vswitch", 0700, NULL));
    put_file(RIG_CACHE "/templates/base-1", "template.json", "{\"version\":1,\"layers\":[{}]}");
    put_file(RIG_CACHE "/templates/base-1", "0.erofs", "layer");
    require(symlink("base-1", RIG_CACHE "/templates/base") == 0);
    for (const ProtobufCServiceDescriptor *const *peer = rig.peers; *peer; peer++) {
        for (size_t i = 0; i < (*peer)->n_methods; i++) {
            struct method method = {.service = *peer, .type = &(*peer)->methods[i]};
            array_append(called.all, called.count, method);
        }
    }
    task_run(start, NULL);
    settle();
    copy_prepare();
}

struct visit {
    struct step step;
    const struct method *method;
    void *message;
};

/* A refusal gives a cause, and a success is of the method's type. */
static void check_reply(const Cube__RpcReply *reply, void *argument)
{
    const struct method *method = ((struct visit *)argument)->method;
    if (seeding && reply->code != ERROR_NONE)
        fprintf(stderr, "%s/%s: %s\n", method->service->name, method->type->name, reply->message);
    require(reply->code < ERROR_CODE_COUNT && (reply->code == ERROR_NONE || *reply->message));
    unanswered--;
    refused |= reply->code != ERROR_NONE;
    if (reply->code != ERROR_NONE)
        return;
    auto_message void *body =
        message_unpack(method->type->output, reply->body.data, reply->body.len);
    require(body);
    script_remember(body);
}

static void call(void *argument)
{
    static const struct peer node = {.role = PEER_NODE, .name = RIG_NODE, .enrolment = RIG_NODE};
    auto_free struct visit *visit = argument;
    auto_message void *message = visit->message;
    const struct method *method = visit->method;
    Cube__RpcRequest request = CUBE__RPC_REQUEST__INIT;
    auto_free char *name = xasprintf("%s/%s", method->service->name, method->type->name);
    auto_free char *key = xasprintf("%.0u", visit->step.value);
    auto_free uint8_t *body = message_pack(message, &request.body.len);
    request.method = name;
    request.idempotency_key = key;
    request.body.data = body;
    request.timeout_ms = CALL_TIMEOUT_MS;
    bool remote = visit->step.action == NODE_CALL && rig.takes_nodes;
    rpc_server_answer(server, remote ? &node : &peer_local, &request, check_reply, visit);
}

static void take_step(struct step step, struct input *input)
{
    step.action %= ACTION_COUNT;
    if (step.action == WAIT) {
        copy_pass_time(step.value * step.value * 100);
    } else if (step.action != LIE) {
        const struct method *method = &served.all[step.which % served.count];
        struct visit visit = {step, method, script_read(method->type->input, input)};
        unanswered++;
        task_start(call, xmemdup(&visit, sizeof(visit)));
    } else {
        struct method *method = &called.all[step.which % called.count];
        message_free(method->lie);
        method->lie = script_read(method->type->output, input);
        method->failure = step.value < ERROR_CODE_COUNT ? step.value : ERROR_NONE;
    }
}

static bool play(struct input input)
{
    for (int i = 0; i < STEPS_MAX && input.size > 0; i++) {
        struct step step;
        input_take(&input, &step, sizeof(step));
        take_step(step, &input);
        /* Or else the next step races with this one. */
        if (step.action <= INT8_MAX)
            settle();
    }
    settle();
    return unanswered == 0 && !refused;
}

static bool run(struct input input)
{
    start_once();
    return copy_run(play, input,
                    seeding || XXH32(input.data, input.size, 0) % LEAK_CHECK_EVERY == 0);
}

static void add_message_step(enum action action, uint8_t value, const char *text)
{
    const struct methods *methods = action == LIE ? &called : &served;
    size_t which = 0;
    while (which < methods->count && !after_name(&methods->all[which], text))
        which++;
    if (which == methods->count)
        fuzz_fail(__FILE__, __LINE__, text);
    const struct method *method = &methods->all[which];
    struct evbuffer *form = evbuffer_new();
    script_write(action == LIE ? method->type->output : method->type->input,
                 after_name(method, text), form);
    seed_add_value((struct step){action, (uint8_t)which, value});
    seed_add(input_of(form).data, input_of(form).size);
    evbuffer_free(form);
}

void rig_add_steps(const char *const *steps)
{
    for (const char *rest; *steps; steps++) {
        if ((rest = text_after(*steps, "wait "))) {
            struct step step = {.action = WAIT};
            while (step.value * step.value < strtol(rest, NULL, 10) * 10)
                step.value++;
            seed_add_value(step);
        } else if ((rest = text_after(*steps, "lie "))) {
            add_message_step(LIE, ERROR_NONE, rest);
        } else if ((rest = text_after(*steps, "fail "))) {
            add_message_step(LIE, ERROR_UNAVAILABLE, rest);
        } else {
            rest = text_after(*steps, "node ");
            add_message_step(rest ? NODE_CALL : CALL, 0, rest ?: *steps);
        }
    }
}

static void seed(void)
{
    start_once();
    seeding = true;
    rig.seed();
    seeding = false;
}

const struct fuzz_target *fuzz_target_at(size_t index)
{
    static struct fuzz_target target;
    target = (struct fuzz_target){rig.name, rig.files, run, seed};
    return index == 0 ? &target : NULL;
}
