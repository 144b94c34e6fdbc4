#include "scheduler/journal/events.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/event/event.h"
#include "common/metrics/metric.h"
#include "scheduler/sandbox/record.h"

METRIC(happened, COUNTER, "cube_sandbox_events_total", "Lifecycle events.", "type");
METRIC(losses, COUNTER, "cube_sandboxes_lost_total",
       "Running sandboxes that ended unasked, or whose node stayed silent.");

static void (*announced)(const char *team);

Cube__Event event_of(const Cube__Sandbox *sandbox, Cube__EventType type)
{
    Cube__Event event = CUBE__EVENT__INIT;
    event.type = type;
    event.time = clock_wall_ms();
    event.team = sandbox->spec->team;
    event.sandbox_id = sandbox->spec->id;
    event.template_id = sandbox->spec->template_id;
    event.build_id = sandbox->spec->build_id;
    event.metadata = sandbox->metadata;
    event.n_metadata = sandbox->n_metadata;
    event.running_since = sandbox->running_since;
    event.node = sandbox->node;
    return event;
}

struct store_statement event_append(const Cube__Event *event)
{
    return journal_append(JOURNAL_EVENTS, event->team, event->type, event->sandbox_id, event);
}

static void count(Cube__EventType type, double amount)
{
    metric_add(&happened, amount, LABELS(strrchr(event_type_name(type), '.') + 1));
}

void event_announce(const Cube__Event *event)
{
    count(event->type, 1);
    metric_add(&losses, *event->cause && event->run, NULL);
    if (announced)
        announced(event->team);
}

void events_on_announce(void (*listener)(const char *team))
{
    announced = listener;
}

Cube__Event *event_of_row(struct store_rows *rows)
{
    Cube__Event *event = store_message(rows, 1, &cube__event__descriptor);
    if (event)
        event->id = store_int(rows, 0);
    return event;
}

#define OF_TEAM "SELECT id, entry FROM journal WHERE log = 0 AND team = ?1 AND ?2 >> kind & 1 "
#define OF_SANDBOX                                                                                 \
    "SELECT id, entry FROM journal INDEXED BY journal_by_subject"                                  \
    " WHERE subject = ?5 AND log = 0 AND team = ?1 AND ?2 >> kind & 1 "
#define PAGE " LIMIT ?3 OFFSET ?4"

static struct store_rows find_events(const Cube__EventQuery *query)
{
    static const char *const texts[2][2] = {
        {OF_TEAM "ORDER BY id DESC" PAGE, OF_TEAM "ORDER BY id" PAGE},
        {OF_SANDBOX "ORDER BY id DESC" PAGE, OF_SANDBOX "ORDER BY id" PAGE},
    };
    struct store_statement statement =
        *SQL("", query->team, query->types, query->limit, query->offset, query->sandbox_id);
    statement.sql = texts[*query->sandbox_id != '\0'][query->oldest_first != 0];
    return store_read(&statement);
}

Cube__Event *event_find_last(const char *team, const char *sandbox_id)
{
    auto_rows struct store_rows rows =
        store_read(SQL(OF_SANDBOX "ORDER BY id DESC" PAGE, team, -1, 1, 0, sandbox_id));
    return store_next(&rows) ? event_of_row(&rows) : NULL;
}

/* Its events outlive a sandbox. */
static bool check_known(const char *team, const char *sandbox, struct error *err)
{
    int64_t found;
    return store_read_int(SQL("SELECT 1 FROM journal INDEXED BY journal_by_subject"
                              " WHERE subject = ? AND log = 0 AND team = ?",
                              sandbox, team),
                          &found, err) &&
           (found || record_find(team, sandbox, err));
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__EventQuery *query = message;
    if (*query->sandbox_id && !check_known(query->team, query->sandbox_id, err))
        return false;
    auto_message Cube__EventList *list = xnew(Cube__EventList);
    cube__event_list__init(list);
    auto_rows struct store_rows rows = find_events(query);
    for (Cube__Event *event; store_next(&rows) && (event = event_of_row(&rows));)
        array_append(list->events, list->n_events, event);
    return store_done(&rows, err) && rpc_reply(call, list);
}

bool events_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    static const struct rpc_method methods[] = {{"List", serve_list}};
    rpc_server_add(server, &cube__events__descriptor, methods, ARRAY_SIZE(methods), NULL);
    for (Cube__EventType type = 0; (int)type < EVENT_TYPE_COUNT; type++)
        count(type, 0);
    metric_add(&losses, 0, NULL);
    return true;
}
