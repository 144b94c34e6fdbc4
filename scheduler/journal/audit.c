#include "scheduler/journal/audit.h"

#include "common/base/alloc.h"
#include "proto/ledger.pb-c.h"
#include "scheduler/journal/journal.h"
#include "scheduler/team/team.h"

static bool serve_add(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)call, (void)context;
    const Cube__AuditBatch *batch = message;
    int64_t stored;
    if (!store_read_int(SQL("SELECT 1 FROM journal WHERE subject = ?", batch->id), &stored, err))
        return false;
    if (stored || batch->n_entries == 0)
        return true;

    auto_free struct store_statement *statements = xcalloc(batch->n_entries, sizeof *statements);
    auto_free const struct store_statement **list = xcalloc(batch->n_entries, sizeof(void *));
    for (size_t i = 0; i < batch->n_entries; i++) {
        const Cube__AuditEntry *entry = batch->entries[i];
        statements[i] = journal_append(entry->status < 400 ? JOURNAL_CHANGES : JOURNAL_REFUSALS,
                                       team_find(entry->team, NULL) ? entry->team : "", 0,
                                       i == 0 ? batch->id : NULL, entry);
        list[i] = &statements[i];
    }
    return store_write_all(list, batch->n_entries, NULL, err);
}

static struct store_rows find_entries(const Cube__AuditQuery *query)
{
    int64_t before = query->after ? query->after->time : INT64_MAX;
    int64_t changes_before = query->done ? before : 0,
            refusals_before = query->refused ? before : 0;
    if (*query->team)
        return store_read(
            SQL("SELECT id, entry FROM journal WHERE log = 1 AND team = ?1 AND id < ?2"
                " UNION ALL"
                " SELECT id, entry FROM journal WHERE log = 2 AND team = ?1 AND id < ?3"
                " ORDER BY id DESC",
                query->team, changes_before, refusals_before));
    return store_read(
        SQL("SELECT id, entry FROM journal WHERE log = 1 AND id < ? UNION ALL"
            " SELECT id, entry FROM journal WHERE log = 2 AND id < ? ORDER BY id DESC",
            changes_before, refusals_before));
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__AuditQuery *query = message;
    if (*query->team && !team_find(query->team, err))
        return false;
    auto_message Cube__AuditPage *page = xnew(Cube__AuditPage);
    cube__audit_page__init(page);
    auto_rows struct store_rows rows = find_entries(query);
    int64_t last = 0;
    while (page->n_entries < query->limit && store_next(&rows)) {
        Cube__AuditEntry *entry = store_message(&rows, 1, &cube__audit_entry__descriptor);
        if (!entry)
            break;
        entry->id = last = store_int(&rows, 0);
        array_append(page->entries, page->n_entries, entry);
    }
    page->next = store_next(&rows) ? journal_mark(last) : NULL;
    return store_done(&rows, err) && rpc_reply(call, page);
}

bool audit_start(struct rpc_server *server, struct error *err)
{
    (void)err;
    static const struct rpc_method methods[] = {{"AddAudit", serve_add}, {"ListAudit", serve_list}};
    rpc_server_add(server, &cube__ledger__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
