#include "scheduler/checkpoint/index.h"

#include "common/base/alloc.h"
#include "common/base/json.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "scheduler/checkpoint/name.h"
#include "scheduler/journal/events.h"

/* The name and the parent change, so their columns count and the record's fields do not. */
static const char *const schema[] = {
    "CREATE TABLE checkpoints ("
    "  id TEXT PRIMARY KEY, team TEXT NOT NULL, name TEXT, parent TEXT, sandbox TEXT NOT NULL,"
    "  created_at INTEGER NOT NULL, call_key TEXT NOT NULL, record BLOB NOT NULL,"
    "  UNIQUE (team, name));"
    "CREATE INDEX checkpoints_by_time ON checkpoints (team, created_at, id);"
    "CREATE INDEX checkpoints_by_parent ON checkpoints (parent);"
    "CREATE INDEX checkpoints_by_sandbox ON checkpoints (sandbox);"
    "CREATE TABLE heads ("
    "  sandbox TEXT PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE, checkpoint TEXT);"
    "CREATE INDEX heads_by_checkpoint ON heads (checkpoint)",
    /* What it counts as in the storage quota. */
    "ALTER TABLE checkpoints ADD COLUMN size_bytes INTEGER;"
    "CREATE INDEX checkpoints_by_size ON checkpoints (team, size_bytes)",
    /* A sandbox's first head stays in its history, however far it is rolled back. */
    "ALTER TABLE heads ADD COLUMN earliest TEXT;"
    "UPDATE heads SET earliest = checkpoint;"
    "CREATE INDEX heads_by_earliest ON heads (earliest)",
};

#define SELECT_CHECKPOINTS "SELECT record, name, parent FROM checkpoints "

struct hold {
    char id[CHECKPOINT_ID_SIZE];
    char *team;
};

static struct table held;

/* The first release had a checkpoint's size only in its record. */
static bool fill_in_sizes(struct error *err)
{
    auto_json json_t *sizes = json_object();
    struct store_rows rows =
        store_read(SQL("SELECT id, record FROM checkpoints WHERE size_bytes IS NULL"));
    while (store_next(&rows)) {
        auto_message Cube__Checkpoint *old = store_message(&rows, 1, &cube__checkpoint__descriptor);
        if (old)
            json_object_set_new(sizes, old->id, json_integer((json_int_t)old->size_bytes));
    }
    auto_free char *text = json_dumps(sizes, JSON_COMPACT);
    return store_done(&rows, err) &&
           store_write(SQL("UPDATE checkpoints SET size_bytes = value FROM json_each(?)"
                           " WHERE checkpoints.id = key",
                           text),
                       NULL, err);
}

bool checkpoint_index_open(struct error *err)
{
    return store_migrate("checkpoint", schema, ARRAY_SIZE(schema), err) && fill_in_sizes(err);
}

void checkpoint_hold(char id[CHECKPOINT_ID_SIZE], const char *team)
{
    random_id(id, CHECKPOINT_ID_SIZE);
    struct hold *hold = xnew(struct hold);
    text_copy(hold->id, sizeof hold->id, id);
    hold->team = team ? xstrdup(team) : NULL;
    table_put(&held, id, hold);
}

void checkpoint_release(const char *id)
{
    auto_free struct hold *hold = table_get(&held, id);
    table_remove(&held, id);
    free(hold->team);
}

bool checkpoint_is_wanted(const char *id)
{
    int64_t found;
    /* When the store cannot say, nothing is deleted. */
    return table_get(&held, id) ||
           !store_read_int(SQL("SELECT 1 FROM checkpoints WHERE id = ?", id), &found, NULL) ||
           found;
}

bool checkpoint_add(const Cube__Checkpoint *checkpoint, const Cube__Sandbox *of,
                    const char *call_key, struct error *err)
{
    Cube__Event event = event_of(of, CUBE__EVENT_TYPE__EVENT_CHECKPOINTED);
    event.snapshot_id = checkpoint->id;
    struct store_statement telling = event_append(&event);
    const char *name = *checkpoint->name ? checkpoint->name : NULL;
    const struct store_statement *statements[] = {
        SQL("UPDATE checkpoints SET name = NULL WHERE team = ? AND name = ?", checkpoint->team,
            name),
        SQL("INSERT INTO checkpoints VALUES "
            "(?1, ?2, ?3, (SELECT checkpoint FROM heads WHERE sandbox = ?4), ?4, ?5, ?6, ?7, ?8)",
            checkpoint->id, checkpoint->team, name, checkpoint->sandbox_id, checkpoint->created_at,
            call_key, sql_message(checkpoint), MAX(checkpoint->held_bytes, checkpoint->size_bytes)),
        CHECKPOINT_SET_HEAD(checkpoint->sandbox_id, checkpoint->id),
        &telling,
    };
    if (!store_write_all(statements, ARRAY_SIZE(statements), NULL, err))
        return false;
    event_announce(&event);
    return true;
}

bool checkpoint_remove(const char *id, struct error *err)
{
    const struct store_statement *statements[] = {
        SQL("UPDATE checkpoints SET parent = (SELECT parent FROM checkpoints WHERE id = ?1) "
            "WHERE parent = ?1",
            id),
        SQL("UPDATE heads SET checkpoint = (SELECT parent FROM checkpoints WHERE id = ?1) "
            "WHERE checkpoint = ?1",
            id),
        SQL("UPDATE heads SET earliest = (SELECT parent FROM checkpoints WHERE id = ?1) "
            "WHERE earliest = ?1",
            id),
        SQL("DELETE FROM checkpoints WHERE id = ?", id),
    };
    int64_t removed;
    return store_write_all(statements, ARRAY_SIZE(statements), &removed, err) &&
           (removed > 0 || error_set(err, ERROR_NOT_FOUND, "snapshot %s was not found", id));
}

static Cube__Checkpoint *next_checkpoint(struct store_rows *rows)
{
    auto_message Cube__Checkpoint *stored =
        store_next(rows) ? store_message(rows, 0, &cube__checkpoint__descriptor) : NULL;
    if (!stored || !stored->origin)
        return NULL;
    Cube__Checkpoint current = *stored;
    current.name = (char *)store_text(rows, 1);
    current.parent = (char *)store_text(rows, 2);
    return message_copy(&current);
}

Cube__Checkpoint *checkpoint_find(const char *team, const char *text, struct error *err)
{
    struct checkpoint_name name;
    if (checkpoint_name_parse(team, text, &name, NULL)) {
        auto_rows struct store_rows rows =
            store_read(SQL(SELECT_CHECKPOINTS "WHERE team = ?1 AND id = ?2 UNION ALL " //
                           SELECT_CHECKPOINTS "WHERE team = ?1 AND name = ?3",
                           team, name.tagged ? "" : name.base, name.full));
        Cube__Checkpoint *checkpoint = next_checkpoint(&rows);
        if (checkpoint || !store_done(&rows, err))
            return checkpoint;
    }
    error_format(err, ERROR_NOT_FOUND, "snapshot %.128s was not found", text);
    return NULL;
}

Cube__Checkpoint *checkpoint_find_by_call(const char *sandbox, const char *call_key)
{
    auto_rows struct store_rows rows =
        store_read(SQL(SELECT_CHECKPOINTS "WHERE sandbox = ? AND call_key = ? AND call_key != ''",
                       sandbox, call_key));
    return next_checkpoint(&rows);
}

bool checkpoint_head(const char *sandbox, char head[CHECKPOINT_ID_SIZE], struct error *err)
{
    struct store_rows rows =
        store_read(SQL("SELECT checkpoint FROM heads WHERE sandbox = ?", sandbox));
    text_copy(head, CHECKPOINT_ID_SIZE, store_next(&rows) ? store_text(&rows, 0) : "");
    return store_done(&rows, err);
}

bool checkpoint_count(const char *team, int64_t *count, struct error *err)
{
    /* One that is held may be stored already, and must count once. */
    auto_free char *ids = xstrdup("");
    int64_t coming = 0;
    const struct hold *hold;
    table_foreach (hold, &held) {
        if (!hold->team || !text_equal(hold->team, team))
            continue;
        auto_free char *others = take_pointer(&ids);
        ids = xasprintf("%s %s", others, hold->id);
        coming++;
    }
    return store_read_int(
        SQL("SELECT count(*) + ? FROM checkpoints WHERE team = ? AND NOT instr(?, id)", coming,
            team, ids),
        count, err);
}

static Cube__CheckpointPage *read_page(const struct store_statement *statement, size_t limit,
                                       struct error *err)
{
    auto_message Cube__CheckpointPage *page = xnew(Cube__CheckpointPage);
    cube__checkpoint_page__init(page);
    auto_rows struct store_rows rows = store_read(statement);
    Cube__Checkpoint *last = NULL;
    while (page->n_checkpoints < limit && (last = next_checkpoint(&rows)))
        array_append(page->checkpoints, page->n_checkpoints, last);
    if (last && store_next(&rows)) {
        Cube__PageMark next = CUBE__PAGE_MARK__INIT;
        next.time = last->created_at;
        next.id = last->id;
        page->next = message_copy(&next);
    }
    return store_done(&rows, err) ? take_pointer(&page) : NULL;
}

Cube__CheckpointPage *checkpoint_list(const Cube__CheckpointQuery *query, struct error *err)
{
    /* A name with no tag matches every tag, and one that is malformed matches nothing. */
    struct checkpoint_name name = {0};
    if (*query->name && !checkpoint_name_parse(query->team, query->name, &name, NULL))
        name = (struct checkpoint_name){0};
    bool any_tag = !strchr(query->name, ':');
    return read_page(
        SQL(SELECT_CHECKPOINTS
            "WHERE team = ?1 AND (created_at, id) < (?2, ?3) AND ?4 IN ('', sandbox) AND "
            "(?5 OR id = ?6 OR name = ?7 OR (?8 AND substr(name, 1, instr(name, ':') - 1) = ?6)) "
            "ORDER BY created_at DESC, id DESC",
            query->team, query->after ? query->after->time : INT64_MAX,
            query->after ? query->after->id : "", query->sandbox_id, !*query->name,
            name.tagged ? "" : name.base, name.full, any_tag),
        query->limit, err);
}

Cube__CheckpointPage *checkpoint_history(const char *sandbox, struct error *err)
{
    char head[CHECKPOINT_ID_SIZE];
    if (!checkpoint_head(sandbox, head, err))
        return NULL;
    Cube__CheckpointPage *page = read_page(
        SQL("WITH RECURSIVE line (id) AS ("
            "  SELECT id FROM checkpoints WHERE sandbox = ?1"
            "  UNION SELECT earliest FROM heads WHERE sandbox = ?1"
            "  UNION SELECT parent FROM checkpoints JOIN line USING (id)) " SELECT_CHECKPOINTS
            "WHERE id IN line ORDER BY rowid",
            sandbox),
        SIZE_MAX, err);
    if (page)
        page->head = xstrdup(head);
    return page;
}
