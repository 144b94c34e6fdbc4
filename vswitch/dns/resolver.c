#include "vswitch/dns/resolver.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/loop/stream.h"
#include "common/net/range.h"
#include "common/net/settings.h"
#include "vswitch/wire/socket.h"

enum {
    SERVERS_MAX = 4,
    ROUNDS = 2,
    TRY_TIMEOUT_MS = 2000,
    SERVERS_FRESH_MS = 5000,
};

struct servers {
    struct sockaddr_storage list[SERVERS_MAX];
    size_t count;
};

static void add_server(struct servers *servers, const char *text)
{
    if (servers->count < SERVERS_MAX &&
        network_parse_name_server(text, &servers->list[servers->count]))
        servers->count++;
}

static void add_host_servers(struct servers *servers)
{
    auto_free char *text = file_read("/etc/resolv.conf", 64 * KIB, NULL, NULL);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        char *position;
        const char *keyword = strtok_r(line, " \t\r", &position);
        const char *value = keyword ? strtok_r(NULL, " \t\r", &position) : NULL;
        if (value && text_equal(keyword, "nameserver"))
            add_server(servers, value);
    }
}

static struct servers current_servers(void)
{
    static struct servers servers;
    static int64_t fresh_until;
    if (clock_monotonic_ms() < fresh_until)
        return servers;
    fresh_until = clock_monotonic_ms() + SERVERS_FRESH_MS;
    servers.count = 0;
    for (size_t i = 0; i < network_settings()->dns.count; i++)
        add_server(&servers, network_settings()->dns.items[i]);
    if (servers.count == 0)
        add_host_servers(&servers);
    return servers;
}

uint8_t *dns_stream_read(int fd, size_t *size, int64_t timeout_ms, struct error *err)
{
    uint16_t length;
    if (!stream_read(fd, &length, sizeof(length), timeout_ms, err))
        return NULL;
    *size = ntohs(length);
    auto_free uint8_t *message = xmalloc(*size + 1);
    return stream_read(fd, message, *size, timeout_ms, err) ? take_pointer(&message) : NULL;
}

bool dns_stream_write(int fd, const uint8_t *message, size_t size, int64_t timeout_ms,
                      struct error *err)
{
    uint16_t length = htons((uint16_t)size);
    auto_free uint8_t *framed = xmalloc(sizeof(length) + size);
    memcpy(mempcpy(framed, &length, sizeof(length)), message, size);
    return stream_write(fd, framed, sizeof(length) + size, timeout_ms, err);
}

static bool answers(const uint8_t *reply, size_t size, const struct dns_question *asked)
{
    struct dns_question echoed;
    return !dns_is_query(reply, size) && dns_read_question(reply, size, &echoed) &&
           echoed.id == asked->id && echoed.type == asked->type &&
           text_equal(echoed.name, asked->name);
}

static uint8_t *read_datagram(int fd, size_t *size, int64_t timeout_ms, struct error *err)
{
    uint8_t datagram[4096];
    ssize_t count = stream_read_some(fd, datagram, sizeof(datagram), timeout_ms, err);
    if (count < 0)
        return NULL;
    *size = (size_t)count;
    return memcpy(xmalloc(*size + 1), datagram, *size);
}

/* Each try has a socket and an id of its own, which a forger would have to guess. */
static uint8_t *ask_server(const struct sockaddr_storage *server, int type,
                           struct dns_question *question, size_t *size, struct error *err)
{
    int64_t deadline = deadline_after(TRY_TIMEOUT_MS * time_scale());
    uint8_t query[DNS_QUERY_MAX];
    random_bytes(&question->id, sizeof(question->id));
    size_t length = dns_write_query(query, question);
    bool stream = type == SOCK_STREAM;
    auto_close int fd = socket_connect(server, type, deadline_left(deadline), err);
    if (fd < 0 || !(stream ? dns_stream_write(fd, query, length, deadline_left(deadline), err)
                           : stream_write(fd, query, length, deadline_left(deadline), err)))
        return NULL;
    while (deadline_left(deadline) > 0) {
        auto_free uint8_t *reply = stream ? dns_stream_read(fd, size, deadline_left(deadline), err)
                                          : read_datagram(fd, size, deadline_left(deadline), err);
        if (!reply || answers(reply, *size, question))
            return take_pointer(&reply);
    }
    error_format(err, ERROR_TIMEOUT, "no reply fits the query");
    return NULL;
}

uint8_t *resolver_ask(const char *name, uint16_t type, size_t *size, struct error *err)
{
    struct dns_question question = {.type = type};
    text_copy(question.name, sizeof(question.name), name);
    const struct servers servers = current_servers();
    error_format(err, ERROR_UNAVAILABLE, "the node has no name server");
    for (size_t i = 0; i < ROUNDS * servers.count; i++) {
        const struct sockaddr_storage *server = &servers.list[i % servers.count];
        auto_free uint8_t *reply = ask_server(server, SOCK_DGRAM, &question, size, err);
        if (reply && dns_is_truncated(reply)) {
            free(reply);
            reply = ask_server(server, SOCK_STREAM, &question, size, err);
        }
        if (!reply)
            continue;
        enum dns_code code = dns_code_of(reply);
        if (code == DNS_NO_ERROR || code == DNS_NO_SUCH_NAME)
            return take_pointer(&reply);
        error_format(err, ERROR_UNAVAILABLE, "the name server answered with error %d", code);
    }
    error_format_prefix(err, "look up %s", name);
    return NULL;
}

size_t resolver_find(const char *name, uint32_t *addresses, size_t room, struct error *err)
{
    size_t size;
    auto_free uint8_t *reply = resolver_ask(name, DNS_TYPE_A, &size, err);
    size_t count = reply ? dns_read_addresses(reply, size, addresses, room) : 0;
    if (reply && count == 0)
        error_format(err, ERROR_NOT_FOUND, "%s has no IPv4 address", name);
    return count;
}
