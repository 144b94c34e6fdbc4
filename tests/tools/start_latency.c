/* usage: start_latency API_ADDRESS PROXY_ADDRESS API_KEY CLIENTS ROUNDS [SANDBOX_ID ACCESS_TOKEN]
 * Each of CLIENTS, all at once, creates a sandbox and runs /bin/true in it, ROUNDS times. A line
 * for each start gives the milliseconds to the create's reply and to the command's result, the
 * sandbox's id and its access token. Every client's first start is timed from the same instant.
 * Given a sandbox, they create none, and a line is the milliseconds of a command in that one. */
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/http/client.h"
#include "common/http/tcp.h"
#include "common/loop/task.h"

enum {
    TIMEOUT_MS = 300000,
    REPLY_MAX = 4096,
    CLIENTS_MAX = 1000,
};

struct client {
    struct http_client *api, *proxy;
};

static const char *key, *given_id, *given_token;
static int64_t client_count, rounds, released_ns;
static struct error failure;

static char *post(struct http_client *client, const char *path, const struct http_headers *headers,
                  const void *body, size_t *size, struct error *err)
{
    http_client_begin(client, "POST", "localhost", path, headers, (int64_t)*size);
    if (!http_client_write(client, body, *size, err) || !http_client_end(client, err) ||
        !http_client_response(client, err))
        return NULL;
    return http_client_read_all(client, REPLY_MAX, size, err);
}

static json_t *create(struct http_client *api, struct error *err)
{
    static const char body[] = "{\"templateID\":\"base\",\"timeout\":3600}";
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/json");
    http_headers_add(&headers, "X-API-Key", key);
    size_t size = strlen(body);
    auto_free char *reply = post(api, "/sandboxes", &headers, body, &size, err);
    auto_json json_t *made = reply ? json_loadb(reply, size, 0, NULL) : NULL;
    if (json_object_get(made, "envdAccessToken"))
        return take_pointer(&made);
    if (reply)
        error_format(err, ERROR_INTERNAL, "the create failed: %s", reply);
    return NULL;
}

static bool run_true(struct http_client *proxy, const char *id, const char *token,
                     struct error *err)
{
    static const char start[] = "{\"process\":{\"cmd\":\"/bin/true\"},\"stdin\":false}";
    char body[5 + sizeof(start) - 1] = {0, 0, 0, 0, sizeof(start) - 1};
    memcpy(body + 5, start, sizeof(body) - 5);
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/connect+json");
    http_headers_add(&headers, "E2b-Sandbox-Id", id);
    http_headers_add(&headers, "E2b-Sandbox-Port", "49983");
    http_headers_add(&headers, "X-Access-Token", token);
    size_t size = sizeof(body);
    auto_free char *reply = post(proxy, "/process.Process/Start", &headers, body, &size, err);
    return reply && (memmem(reply, size, "exit status 0", strlen("exit status 0")) ||
                     error_set(err, ERROR_INTERNAL, "the command failed: %s", reply));
}

static void start_sandboxes(void *argument)
{
    const struct client *client = argument;
    for (int64_t i = 0; i < rounds && failure.code == ERROR_NONE; i++) {
        int64_t began = i ? clock_monotonic_ns() : released_ns;
        auto_json json_t *made = create(client->api, &failure);
        if (!made)
            return;
        int64_t created = clock_monotonic_ns();
        const char *id = json_get_text(made, "sandboxID");
        const char *token = json_get_text(made, "envdAccessToken");
        if (run_true(client->proxy, id, token, &failure))
            printf("%.3f %.3f %s %s\n", (double)(created - began) / 1e6,
                   (double)(clock_monotonic_ns() - began) / 1e6, id, token);
    }
}

static void run_commands(void *argument)
{
    const struct client *client = argument;
    for (int64_t i = 0; i < rounds && failure.code == ERROR_NONE; i++) {
        int64_t began = clock_monotonic_ns();
        if (run_true(client->proxy, given_id, given_token, &failure))
            printf("%.3f\n", (double)(clock_monotonic_ns() - began) / 1e6);
    }
}

static bool dial(const char *address, struct http_client **client)
{
    int fd = tcp_connect(address, TIMEOUT_MS, &failure);
    *client = fd < 0 ? NULL : http_client_new(transport_new(fd), TIMEOUT_MS);
    return fd >= 0;
}

/* So that this program's own first use of its code and memory is not timed. */
static bool warm_up(const char *address)
{
    auto_http_client struct http_client *client = NULL;
    size_t size = 0;
    auto_free char *refusal =
        dial(address, &client) ? post(client, "/health", NULL, "", &size, &failure) : NULL;
    if (refusal)
        json_decref(json_loadb(refusal, size, 0, NULL));
    return refusal != NULL;
}

static void measure(void *argument)
{
    char **argv = argument;
    static struct client clients[CLIENTS_MAX];
    if (!warm_up(argv[1]))
        return;
    for (int64_t i = 0; i < client_count; i++)
        if (!dial(argv[1], &clients[i].api) || !dial(argv[2], &clients[i].proxy))
            return;
    struct task_group group = {0};
    for (int64_t i = 0; i < client_count; i++)
        task_group_start(&group, given_id ? run_commands : start_sandboxes, &clients[i]);
    released_ns = clock_monotonic_ns();
    task_group_wait(&group);
}

int main(int argc, char **argv)
{
    if ((argc == 6 || argc == 8) && text_to_int(argv[4], 1, CLIENTS_MAX, &client_count) &&
        text_to_int(argv[5], 1, 1000000, &rounds)) {
        key = argv[3];
        given_id = argv[6];
        given_token = given_id ? argv[7] : NULL;
        task_run(measure, argv);
    } else {
        error_format(&failure, ERROR_INVALID, "give API PROXY API_KEY CLIENTS ROUNDS");
    }
    if (failure.code != ERROR_NONE)
        fprintf(stderr, "start_latency: %s\n", failure.message);
    return failure.code != ERROR_NONE;
}
