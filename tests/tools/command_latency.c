/* usage: command_latency PROXY_ADDRESS SANDBOX_ID ACCESS_TOKEN ROUNDS
 * Times `bash -l -c true` through the proxy and on this machine, turn about, and prints the medians
 * in milliseconds: remote, local, and local with no profile. */
#include <spawn.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/http/client.h"
#include "common/http/tcp.h"

enum {
    TIMEOUT_MS = 60000,
    REPLY_MAX = 4096,
    SERIES = 3,
};

static bool run_remote(struct http_client *client, const struct http_headers *headers,
                       struct error *err)
{
    static const char start[] =
        "{\"process\":{\"cmd\":\"/bin/bash\",\"args\":[\"-l\",\"-c\",\"true\"]},\"stdin\":false}";
    char body[5 + sizeof(start) - 1] = {0, 0, 0, 0, sizeof(start) - 1};
    memcpy(body + 5, start, sizeof(body) - 5);
    http_client_begin(client, "POST", "localhost", "/process.Process/Start", headers, sizeof(body));
    if (!http_client_write(client, body, sizeof(body), err) || !http_client_end(client, err) ||
        !http_client_response(client, err))
        return false;
    size_t size;
    auto_free char *reply = http_client_read_all(client, REPLY_MAX, &size, err);
    return reply && (memmem(reply, size, "exit status 0", strlen("exit status 0")) ||
                     error_set(err, ERROR_INTERNAL, "the command failed: %s", reply));
}

static bool run_local(char *option, struct error *err)
{
    char *argv[] = {"/bin/bash", option, "-c", "true", NULL};
    char *environment[] = {"HOME=/nonexistent", "PATH=/usr/bin:/bin", NULL};
    pid_t pid;
    int status;
    return (posix_spawn(&pid, argv[0], NULL, NULL, argv, environment) == 0 &&
            waitpid(pid, &status, 0) == pid && status == 0) ||
           error_set(err, ERROR_INTERNAL, "bash failed on this machine");
}

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static bool measure(char **argv, size_t rounds, struct error *err)
{
    int fd = tcp_connect(argv[1], TIMEOUT_MS, err);
    if (fd < 0)
        return false;
    auto_http_client struct http_client *client = http_client_new(transport_new(fd), TIMEOUT_MS);
    auto_headers struct http_headers headers = {0};
    http_headers_add(&headers, "Content-Type", "application/connect+json");
    http_headers_add(&headers, "E2b-Sandbox-Id", argv[2]);
    http_headers_add(&headers, "E2b-Sandbox-Port", "49983");
    http_headers_add(&headers, "X-Access-Token", argv[3]);

    auto_free int64_t *times = xcalloc(rounds * SERIES, sizeof(*times));
    for (size_t i = 0; i < rounds * SERIES; i++) {
        size_t series = i % SERIES;
        int64_t began = clock_monotonic_ns();
        if (!(series == 0 ? run_remote(client, &headers, err)
                          : run_local(series == 1 ? "-l" : "--norc", err)))
            return false;
        times[series * rounds + i / SERIES] = clock_monotonic_ns() - began;
    }
    for (size_t series = 0; series < SERIES; series++) {
        qsort(times + series * rounds, rounds, sizeof(*times), compare);
        int64_t median = times[series * rounds + rounds / 2];
        printf("%.4f\n", (double)median / 1e6);
    }
    return true;
}

int main(int argc, char **argv)
{
    int64_t rounds;
    struct error err = {.message = "give PROXY_ADDRESS SANDBOX_ID ACCESS_TOKEN ROUNDS"};
    if (argc == 5 && text_to_int(argv[4], 1, 1000000, &rounds) &&
        measure(argv, (size_t)rounds, &err))
        return 0;
    fprintf(stderr, "command_latency: %s\n", err.message);
    return 1;
}
