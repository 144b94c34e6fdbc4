#include <criterion/criterion.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/stream.h"
#include "common/rpc/client.h"
#include "common/rpc/server.h"
#include "proto/rpc.pb-c.h"

static const ProtobufCMethodDescriptor echo_type = {"Echo", &cube__pair__descriptor,
                                                    &cube__pair__descriptor};
static const ProtobufCServiceDescriptor service = {.magic = PROTOBUF_C__SERVICE_DESCRIPTOR_MAGIC,
                                                   .name = "test.Mirror",
                                                   .n_methods = 1,
                                                   .methods = &echo_type,
                                                   .method_indices_by_name = (const unsigned[]){0}};

static char folder[] = "/tmp/rpc-XXXXXX", *url;
static struct rpc_client *client;
static struct task_signal never;
static int runs;

static bool echo(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    Cube__Pair reply = *(const Cube__Pair *)request;
    runs++;
    task_sleep(1);
    if (text_equal(reply.key, "hang"))
        task_signal_wait(&never, TASK_FOREVER);
    if (text_equal(reply.key, "fail"))
        return error_set(err, ERROR_QUOTA, "too many %s", reply.value);
    if (text_equal(reply.key, "request"))
        reply.value = (char *)log_request_id();
    return rpc_reply(call, &reply);
}

static void start_server(void)
{
    static const struct rpc_method methods[] = {{"Echo", echo}};
    struct error err;
    struct rpc_server *server = rpc_server_new();
    rpc_server_add(server, &service, methods, 1, NULL);
    cr_assert(rpc_server_listen(server, url, &err), "%s", err.message);
}

static void set_up(void)
{
    cr_assert(mkdtemp(folder));
    /* Longer than a socket's address can be. */
    auto_free char *deep = xasprintf("%s/%0120d", folder, 0);
    cr_assert(folder_make(deep, 0700, NULL));
    url = xasprintf("ipc://%s/test.sock", deep);
    client = rpc_client_new(url, "the mirror", NULL);
}

static void tear_down(void)
{
    rpc_client_free(client);
    tree_remove(folder, NULL);
}

TestSuite(rpc, .init = set_up, .fini = tear_down);

static void start_connected(void)
{
    start_server();
    for (int64_t deadline = deadline_after(60000); !rpc_client_connected(client); task_sleep(5))
        cr_assert_neq(deadline_left(deadline), 0, "never connected");
}

static char *call(const char *key, const char *value, struct rpc_options options, struct error *err)
{
    Cube__Pair request = CUBE__PAIR__INIT;
    request.key = (char *)key;
    request.value = (char *)value;
    auto_message Cube__Pair *reply = NULL;
    bool answered = rpc_call(client, &service, "Echo", &request, &reply, &options, err);
    return answered ? xstrdup(reply->value) : NULL;
}

static void echo_own_address(void *key)
{
    struct error err;
    auto_free char *sent = xasprintf("%p", (void *)&err);
    auto_free char *got = call("", sent, (struct rpc_options){.idempotency_key = key}, &err);
    cr_assert(got, "%s", err.message);
    cr_assert(key || text_equal(got, sent));
}

static void call_at_once(void *key)
{
    struct task_group group = {0};
    start_connected();
    for (int i = 0; i < 200; i++)
        task_group_start(&group, echo_own_address, key);
    task_group_wait(&group);
    echo_own_address(key);
}

Test(rpc, concurrent_calls_each_get_their_own_reply)
{
    task_run(call_at_once, NULL);
    cr_assert_eq(runs, 201);
}

Test(rpc, calls_with_one_key_run_once)
{
    task_run(call_at_once, "same");
    cr_assert_eq(runs, 1);
}

static void fail_twice(void *unused)
{
    (void)unused;
    start_connected();
    for (int i = 0; i < 2; i++) {
        struct error err;
        cr_assert_null(call("fail", "things", (struct rpc_options){.idempotency_key = "k"}, &err));
        cr_assert_eq(err.code, ERROR_QUOTA);
        cr_assert_str_eq(err.message, "too many things");
    }
}

Test(rpc, a_failure_keeps_its_code_and_may_be_retried)
{
    task_run(fail_twice, NULL);
    cr_assert_eq(runs, 2);
}

static void outlive_a_timeout(void *unused)
{
    (void)unused;
    struct error err;
    start_connected();
    cr_assert_null(call("hang", "", (struct rpc_options){.timeout_ms = 20}, &err));
    cr_assert_eq(err.code, ERROR_TIMEOUT);
    log_set_request_id("abc");
    auto_free char *seen = call("request", "", (struct rpc_options){0}, &err);
    cr_assert_str_eq(seen, "abc");
}

Test(rpc, a_call_after_a_timeout_works_and_carries_the_request_id)
{
    task_run(outlive_a_timeout, NULL);
}

static void call_nobody(void *unused)
{
    (void)unused;
    struct error err;
    cr_assert_null(call("", "", (struct rpc_options){0}, &err));
    cr_assert_eq(err.code, ERROR_UNAVAILABLE);
    cr_assert_str_eq(err.message, "the mirror is not reachable");
}

Test(rpc, a_peer_that_is_down_is_named)
{
    task_run(call_nobody, NULL);
}

static void hang_up_then_call(void *unused)
{
    (void)unused;
    rpc_client_free(client);
    start_server();
    for (int i = 0; i < 20; i++) {
        close(stream_connect(text_after(url, "ipc://"), 60000, NULL));
        task_sleep(1);
    }
    client = rpc_client_new(url, "the mirror", NULL);
    char *reply = NULL;
    for (int64_t deadline = deadline_after(60000); !reply && deadline_left(deadline);)
        reply = call("", "back", (struct rpc_options){0}, NULL);
    cr_assert_str_eq(reply, "back");
    free(reply);
}

Test(rpc, clients_that_hang_up_in_the_handshake_do_not_stop_the_server)
{
    task_run(hang_up_then_call, NULL);
}

/* A peer that is being killed can still take a connection, and drops it before the handshake. */
static void call_after_a_dying_peer(void *unused)
{
    (void)unused;
    struct error err;
    auto_close int listener = stream_listen(text_after(url, "ipc://"), &err);
    for (int64_t deadline = deadline_after(500); deadline_left(deadline) > 0;) {
        auto_close int fd = accept(listener, NULL, NULL);
        (void)fd;
    }
    close_fd(&listener);

    start_server();
    auto_free char *got = NULL;
    for (int64_t deadline = deadline_after(60000); !got && deadline_left(deadline) > 0;)
        got = call("", "again", (struct rpc_options){0}, &err);
    cr_assert(got, "%s", err.message);
}

Test(rpc, connects_again_after_a_broken_handshake)
{
    task_run(call_after_a_dying_peer, NULL);
}
