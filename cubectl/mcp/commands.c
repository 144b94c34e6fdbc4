/* MCP over stdio. The tools are the gateway's: each request goes there in a process of its own,
 * and closing that connection cancels it. */
#include "cubectl/mcp/commands.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "cubectl/mcp/relay.h"

enum {
    MESSAGE_MAX = 8 << 20,
    REQUESTS_MAX = 64,
    /* For the requests in progress when the input ends. */
    GRACE_MS = 5000,
    RPC_INVALID_REQUEST = -32600,
    RPC_INTERNAL_ERROR = -32603,
};

static struct request {
    pid_t pid; /* 0 for a free place */
    json_t *id;
} requests[REQUESTS_MAX];

static volatile sig_atomic_t cancelled;

static void on_cancel(int number)
{
    cancelled = number;
}

static void forget(struct request *request)
{
    json_decref(request->id);
    *request = (struct request){0};
}

static struct request *free_place(void)
{
    for (struct request *request = requests; request < requests + REQUESTS_MAX; request++)
        if (request->pid && waitpid(request->pid, NULL, WNOHANG) != 0)
            forget(request);
    for (struct request *request = requests; request < requests + REQUESTS_MAX; request++)
        if (!request->pid)
            return request;
    return NULL;
}

static void begin(const char *text, size_t size, const json_t *message)
{
    struct request *request = free_place();
    pid_t parent = getpid(), pid = request ? fork() : -1;
    if (pid == 0) {
        signal(SIGUSR1, on_cancel);
        prctl(PR_SET_PDEATHSIG, SIGUSR1);
        if (getppid() == parent)
            relay_message(text, size, message, &cancelled);
        _exit(0);
    }
    if (pid < 0)
        relay_refuse(message, RPC_INTERNAL_ERROR, "too many requests are in progress");
    else
        *request = (struct request){pid, json_incref(json_object_get(message, "id"))};
}

static void take_message(const char *text, size_t size)
{
    auto_json json_t *message = json_loadb(text, size, 0, NULL);
    const char *method = json_get_text(message, "method");
    const json_t *id = json_object_get(json_object_get(message, "params"), "requestId");
    if (!*method || json_object_get(message, "id"))
        begin(text, size, message);
    else if (text_equal(method, "notifications/cancelled"))
        for (size_t i = 0; i < REQUESTS_MAX; i++)
            if (requests[i].pid && json_equal(requests[i].id, id))
                kill(requests[i].pid, SIGUSR1);
}

/* The length of the next line, of which at most MESSAGE_MAX bytes are kept, or -1 at the end. */
static ssize_t read_line(char *line)
{
    ssize_t length = 0;
    for (int byte; (byte = getchar_unlocked()) != '\n'; length++) {
        if (byte == EOF)
            return length ? length : -1;
        if (length < MESSAGE_MAX)
            line[length] = (char)byte;
    }
    return length;
}

static bool serve(struct invocation *call, struct error *err)
{
    (void)call;
    if (!relay_prepare(err))
        return false;
    auto_free char *line = xmalloc(MESSAGE_MAX);
    for (ssize_t length; (length = read_line(line)) >= 0;) {
        if (length > MESSAGE_MAX)
            relay_refuse(NULL, RPC_INVALID_REQUEST, "the message is over 8 MiB");
        else if (length > 1 || (length == 1 && *line != '\r'))
            take_message(line, (size_t)length);
    }
    /* Those that are left are cancelled when this process ends. */
    int64_t deadline = deadline_after(GRACE_MS * time_scale());
    for (size_t i = 0; i < REQUESTS_MAX; i++) {
        int status;
        if (requests[i].pid)
            process_wait(requests[i].pid, deadline_left(deadline), &status);
        forget(&requests[i]);
    }
    return true;
}

const struct command mcp_commands[] = {
    {"mcp", "", "Serve the cluster's MCP tools on standard input and output", serve, NULL, "mcp"},
    {0},
};
