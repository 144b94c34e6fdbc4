/* usage: offer-load PORT rate|clients N COUNT MARK <REQUEST
 * Sends REQUEST, which is whole HTTP/1.1 and short, COUNT times to a port on loopback. With `rate`,
 * N start each second whatever has become of the others, on new connections if need be. With
 * `clients`, N are in progress at a time. A success is a 2xx whose body has MARK. Prints how each
 * ended, as JSON.
 */
#include <arpa/inet.h>
#include <err.h>
#include <http_parser.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/text.h"

enum {
    EVENTS_MAX = 4096,
    /* Between two looks at the replies, which must not fall behind. */
    STARTS_MAX = 512,
    KEPT_BYTES = 1024,
    /* Past this, requests start late, which `offering_ms` shows. */
    AT_ONCE_MAX = 16000,
    /* Of any reply. Those that are still awaited then are counted as hung. */
    SILENCE_MS = 90000,
};

struct connection {
    LIST_ENTRY(connection) link; /* while it is idle */
    int fd;
    bool busy, sent, complete, has_retry_after;
    int64_t since_ms;
    http_parser parser;
    size_t size;
    char body[KEPT_BYTES + 1];
};

static LIST_HEAD(, connection) idle;
static struct sockaddr_in address;
static char request[4096];
static size_t request_size;
static const char *mark;
static int poller;
static json_t *outcomes;
static int64_t in_progress, most_in_progress, slowest_ms, progress_ms;

static void tally(const char *outcome, int64_t count)
{
    json_int_t earlier = json_integer_value(json_object_get(outcomes, outcome));
    json_object_set_new(outcomes, outcome, json_integer(earlier + count));
}

static void conclude(struct connection *connection, const char *outcome)
{
    tally(outcome, 1);
    in_progress--;
    progress_ms = clock_monotonic_ms();
    slowest_ms = MAX(slowest_ms, progress_ms - connection->since_ms);
    connection->busy = false;
    LIST_INSERT_HEAD(&idle, connection, link);
}

static void drop(struct connection *connection)
{
    if (connection->busy)
        conclude(connection, connection->sent ? "reset" : "not connected");
    LIST_REMOVE(connection, link);
    close(connection->fd);
    free(connection);
}

/* A reply that was not asked for is the server's farewell. */
static int on_begin(http_parser *parser)
{
    return ((struct connection *)parser->data)->complete;
}

static int on_field(http_parser *parser, const char *at, size_t length)
{
    struct connection *connection = parser->data;
    connection->has_retry_after |= length == 11 && strncasecmp(at, "Retry-After", length) == 0;
    return 0;
}

/* Keeps what is printable, since a stream's frames have NULs. */
static int on_body(http_parser *parser, const char *at, size_t length)
{
    struct connection *connection = parser->data;
    for (size_t i = 0; i < MIN(length, (size_t)KEPT_BYTES) && connection->size < KEPT_BYTES; i++)
        if (at[i] >= ' ')
            connection->body[connection->size++] = at[i];
    return 0;
}

static int on_complete(http_parser *parser)
{
    struct connection *connection = parser->data;
    unsigned status = parser->status_code;
    connection->body[connection->size] = '\0';
    connection->complete = true;
    /* A Connect stream has begun with 200 by the time that it is refused. */
    if (status == 200 && strstr(connection->body, "\"resource_exhausted\"")) {
        conclude(connection, "429");
        return 0;
    }
    bool refused = (status == 429 || status == 503) && connection->has_retry_after;
    auto_free char *outcome =
        status / 100 == 2 && strstr(connection->body, mark)
            ? xstrdup("success")
            : xasprintf(refused ? "%u" : "%u %.200s", status, connection->body);
    conclude(connection, outcome);
    return 0;
}

static void watch(struct connection *connection, int change, uint32_t events)
{
    if (epoll_ctl(poller, change, connection->fd, &(struct epoll_event){events, {connection}}) < 0)
        err(1, "watch a connection");
}

static bool transmit(struct connection *connection)
{
    ssize_t count = send(connection->fd, request, request_size, MSG_NOSIGNAL);
    return connection->sent = count == (ssize_t)request_size;
}

static void start(void)
{
    int64_t now = clock_monotonic_ms();
    struct connection *connection = LIST_FIRST(&idle);
    bool reused = connection != NULL;
    if (reused) {
        LIST_REMOVE(connection, link);
    } else {
        connection = xnew(struct connection);
        connection->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (connection->fd < 0 ||
            (connect(connection->fd, &address, sizeof(address)) < 0 && errno != EINPROGRESS))
            err(1, "connect");
    }
    *connection = (struct connection){.fd = connection->fd, .busy = true, .since_ms = now};
    http_parser_init(&connection->parser, HTTP_RESPONSE);
    connection->parser.data = connection;
    in_progress++;
    most_in_progress = MAX(most_in_progress, in_progress);
    bool sent = transmit(connection);
    if (!reused)
        watch(connection, EPOLL_CTL_ADD, sent ? EPOLLIN : EPOLLOUT);
}

static void advance(struct connection *connection)
{
    static const http_parser_settings settings = {.on_message_begin = on_begin,
                                                  .on_header_field = on_field,
                                                  .on_body = on_body,
                                                  .on_message_complete = on_complete};
    if (!connection->sent && transmit(connection)) {
        watch(connection, EPOLL_CTL_MOD, EPOLLIN);
        return;
    }
    char data[64 << 10];
    ssize_t count = read(connection->fd, data, sizeof(data));
    if (count <= 0 || !connection->busy ||
        http_parser_execute(&connection->parser, &settings, data, (size_t)count) != (size_t)count ||
        (connection->complete && !http_should_keep_alive(&connection->parser)))
        drop(connection);
}

int main(int argc, char **argv)
{
    int64_t port, pace, count;
    if (argc != 6 || !text_to_int(argv[1], 1, UINT16_MAX, &port) ||
        !text_to_int(argv[3], 1, INT32_MAX, &pace) || !text_to_int(argv[4], 1, INT32_MAX, &count))
        errx(2, "give PORT rate|clients N COUNT MARK");
    bool open_loop = text_equal(argv[2], "rate");
    address = (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    request_size = fread(request, 1, sizeof(request), stdin);
    mark = argv[5];
    poller = epoll_create1(0);
    outcomes = json_object();
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    int64_t began = progress_ms = clock_monotonic_ms(), offered = began, started = 0;
    while ((started < count || in_progress > 0) &&
           clock_monotonic_ms() - progress_ms < SILENCE_MS * time_scale()) {
        int64_t due = open_loop ? (clock_monotonic_ms() - began) * pace / 1000 + 1
                                : started + pace - in_progress;
        due = MIN(due, started + MIN(AT_ONCE_MAX - in_progress, STARTS_MAX));
        for (; started < due && started < count; started++) {
            start();
            offered = clock_monotonic_ms();
        }
        static struct epoll_event events[EVENTS_MAX];
        int ready = epoll_wait(poller, events, EVENTS_MAX, open_loop && started < count ? 1 : 100);
        for (int i = 0; i < ready; i++)
            advance(events[i].data.ptr);
    }
    if (in_progress > 0)
        tally("hung", in_progress);
    auto_json json_t *report = json_pack(
        "{so sI sI sI sI}", "outcomes", outcomes, "offering_ms", (json_int_t)(offered - began),
        "total_ms", (json_int_t)(progress_ms - began), "slowest_ms", (json_int_t)slowest_ms,
        "most_at_once", (json_int_t)most_in_progress);
    return json_dumpf(report, stdout, 0) != 0;
}
