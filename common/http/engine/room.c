#include "common/http/engine/room.h"

#include <sys/ioctl.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/rate.h"
#include "common/base/share.h"
#include "common/http/engine/exchange.h"
#include "common/loop/fiber.h"
#include "common/loop/loop.h"

enum {
    TICK_MS = 100
};

#define REFUSAL(text) text, "{\"code\":503,\"message\":\"" text "\"}"

const struct room_refusal room_no_connections = {
    REFUSAL("the server has too many connections (max_connections)")};
static const struct room_refusal no_stacks = {
    REFUSAL("the server has too many tasks (vm.max_map_count)")};
const struct room_refusal room_no_requests = {
    REFUSAL("the server has too many requests in progress (max_requests)")};
const struct room_refusal room_no_memory = {
    REFUSAL("the server holds too much for other requests (buffer_memory)")};

void room_init(struct room *room)
{
    TAILQ_INIT(&room->idle);
    TAILQ_INIT(&room->stalled);
    TAILQ_INIT(&room->refused);
}

void room_clear(struct room *room)
{
    if (room->ticker)
        event_free(room->ticker);
    tally_clear(&room->client_connections);
    tally_clear(&room->client_requests);
}

static void tick(evutil_socket_t fd, short events, void *server);

static void keep_time(struct http_server *server)
{
    struct room *room = &server->room;
    if (room->connections <= server->limits.connections / 2 &&
        room->requests <= server->limits.requests / 2)
        return;
    if (!room->ticker && !(room->ticker = evtimer_new(loop_base(), tick, server)))
        abort();
    struct timeval interval = loop_interval(TICK_MS * time_scale());
    if (!evtimer_pending(room->ticker, NULL))
        evtimer_add(room->ticker, &interval);
}

static void tick(evutil_socket_t fd, short events, void *server)
{
    (void)fd, (void)events;
    ((struct http_server *)server)->room.ticks++;
    keep_time(server);
}

static const struct room_refusal *noted(const struct room_refusal *refusal)
{
    static struct rate rate;
    if (rate_take(&rate, 1, clock_monotonic_ns()))
        log_warn("refusing clients: %s", refusal->message);
    return refusal;
}

static void enlist(struct client_wait *wait, struct client_waits *list)
{
    wait->list = list;
    wait->since = wait->connection->server->room.ticks;
    TAILQ_INSERT_TAIL(list, wait, link);
}

static void begin_idling(struct http_connection *connection)
{
    struct room *room = &connection->server->room;
    connection->idle = (struct client_wait){.connection = connection};
    enlist(&connection->idle, connection->surplus ? &room->refused : &room->idle);
}

void client_wait_begin(struct client_wait *wait, struct http_exchange *exchange)
{
    *wait = (struct client_wait){.connection = exchange->connection, .exchange = exchange};
    if (exchange->admitted)
        enlist(wait, &exchange->connection->server->room.stalled);
}

void client_wait_end(struct client_wait *wait)
{
    if (wait->list)
        TAILQ_REMOVE(wait->list, wait, link);
    wait->list = NULL;
}

static bool has_unread(const struct transport *transport)
{
    int unread = 0;
    return ioctl(transport->fd, FIONREAD, &unread) == 0 && unread > 0;
}

/* Ends the longest wait, if it has lasted too long, and returns it. */
static struct client_wait *take_longest(const struct room *room, struct client_waits *list)
{
    struct client_wait *wait;
    while ((wait = TAILQ_FIRST(list)) && room->ticks - wait->since > ROOM_GRACE_MS / TICK_MS) {
        const struct transport *transport = wait->connection->transport;
        client_wait_end(wait);
        if (transport->aborted || (wait->exchange && wait->exchange->lost))
            continue;
        if (wait->exchange || wait->reprieved || !has_unread(transport))
            return wait;
        /* Its next request may have just come. */
        wait->reprieved = true;
        enlist(wait, list);
    }
    return NULL;
}

/* The one that gives way is counted until its task has ended, so a count can pass its limit. */
static bool is_near(size_t count, size_t limit)
{
    return count <= share_reserve_end(limit);
}

/* A client whose request is already on its way should hear why it is not served. */
static void dismiss(struct http_connection *connection)
{
    client_wait_end(&connection->idle);
    connection->dismissed = true;
    if (connection->awaits_head)
        transport_refuse_reads(connection->transport, true);
    else
        transport_abort(connection->transport);
}

enum place {
    NO_PLACE,
    ORDINARY_PLACE,
    RESERVE_PLACE
};

/* Ends the longest wait. True if there was one; *reserved then tells what kind of place it had. */
typedef bool place_freer(struct room *room, bool *reserved);

static bool free_connection(struct room *room, bool *reserved)
{
    struct client_wait *wait =
        take_longest(room, &room->idle) ?: take_longest(room, &room->stalled);
    if (!wait)
        return false;
    *reserved = wait->connection->from_reserve;
    dismiss(wait->connection);
    return true;
}

static bool free_request(struct room *room, bool *reserved)
{
    struct client_wait *wait = take_longest(room, &room->stalled);
    if (!wait)
        return false;
    *reserved = wait->exchange->from_reserve;
    http_abort(wait->exchange);
    return true;
}

/* For a client that holds `own` of the `used` places. One of the reserve stays so when it is freed,
 * or whoever had filled the limit would come to hold them all. */
static enum place find_place(struct room *room, place_freer *free_one, size_t own, size_t used,
                             size_t limit)
{
    if (used < limit)
        return ORDINARY_PLACE;
    bool reserved;
    if (is_near(used, limit) && free_one(room, &reserved)) {
        if (!reserved || used == limit)
            return ORDINARY_PLACE;
        used--;
    }
    return share_has_reserve(own, used, limit) ? RESERVE_PLACE : NO_PLACE;
}

static void cut_off(evutil_socket_t fd, short events, void *connection)
{
    (void)fd, (void)events;
    dismiss(connection);
}

bool room_enter(struct http_connection *connection)
{
    struct room *room = &connection->server->room;
    tcp_client_of(connection->peer, connection->client);
    enum place place =
        find_place(room, free_connection, tally_of(&room->client_connections, connection->client),
                   room->connections, connection->server->limits.connections);
    if (place != NO_PLACE) {
        connection->from_reserve = place == RESERVE_PLACE;
        room->connections++;
        tally_add(&room->client_connections, connection->client);
        keep_time(connection->server);
        begin_idling(connection);
        return true;
    }
    noted(&room_no_connections);
    if (room->surplus >= connection->server->limits.surplus) {
        if (TAILQ_EMPTY(&room->refused))
            return false;
        dismiss(TAILQ_FIRST(&room->refused)->connection);
    }
    struct timeval life = loop_interval(ROOM_SURPLUS_MS * time_scale());
    connection->surplus = evtimer_new(loop_base(), cut_off, connection);
    if (!connection->surplus || evtimer_add(connection->surplus, &life) < 0)
        abort();
    room->surplus++;
    begin_idling(connection);
    return true;
}

void room_leave(struct http_connection *connection)
{
    struct room *room = &connection->server->room;
    client_wait_end(&connection->idle);
    if (connection->surplus) {
        event_free(connection->surplus);
        room->surplus--;
    } else {
        room->connections--;
        tally_subtract(&room->client_connections, connection->client);
    }
}

const struct room_refusal *room_admit(struct http_exchange *exchange)
{
    struct http_connection *connection = exchange->connection;
    struct http_server *server = connection->server;
    struct room *room = &server->room;
    if (connection->surplus)
        return &room_no_connections;
    /* Each request may yet start a task. */
    if (fiber_room() <= room->requests)
        return noted(&no_stacks);
    enum place place =
        find_place(room, free_request, tally_of(&room->client_requests, connection->client),
                   room->requests, server->limits.requests);
    if (place == NO_PLACE)
        return noted(&room_no_requests);
    exchange->from_reserve = place == RESERVE_PLACE;
    exchange->admitted = true;
    room->requests++;
    tally_add(&room->client_requests, connection->client);
    connection->requests++;
    keep_time(server);
    client_wait_end(&connection->idle);
    return NULL;
}

static size_t beyond_own(size_t bytes)
{
    return bytes - MIN(bytes, (size_t)ROOM_OWN_BYTES);
}

bool http_reserve(struct http_exchange *exchange, size_t size, struct error *err)
{
    struct http_server *server = exchange->connection->server;
    size_t more = beyond_own(exchange->bytes + size) - beyond_own(exchange->bytes);
    if (more > 0 && server->room.bytes + more > server->limits.memory)
        return err && error_set(err, ERROR_UNAVAILABLE, "%s", noted(&room_no_memory)->message);
    server->room.bytes += more;
    exchange->bytes += size;
    return true;
}

void room_release(struct http_exchange *exchange)
{
    struct http_connection *connection = exchange->connection;
    struct room *room = &connection->server->room;
    room->bytes -= beyond_own(exchange->bytes);
    exchange->bytes = 0;
    if (!exchange->admitted)
        return;
    exchange->admitted = false;
    room->requests--;
    tally_subtract(&room->client_requests, connection->client);
    if (--connection->requests == 0)
        begin_idling(connection);
}
