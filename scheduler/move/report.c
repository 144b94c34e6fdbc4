#include "scheduler/move/report.h"

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/transfer.h"

Cube__DrainItem *report_add(struct report *report, const char *kind, const char *id,
                            const char *outcome, const char *node, const char *reason)
{
    Cube__DrainItem *item = table_get(&report->by_id, id);
    if (!item) {
        item = xnew(Cube__DrainItem);
        cube__drain_item__init(item);
        item->kind = xstrdup(kind);
        item->id = xstrdup(id);
        table_put(&report->by_id, id, item);
        array_append(report->message->items, report->message->n_items, item);
    }
    message_set_text(&item->outcome, outcome);
    message_set_text(&item->node, node);
    message_set_text(&item->reason, reason ?: "");
    report->incomplete |= reason != NULL;
    log_info("drain of node %s: %s %s %s%s%s", report->message->node, kind, id, outcome,
             reason ? ": " : "", reason ?: "");
    return item;
}

static void add_sandbox(struct report *report, const struct record *record, const char *outcome,
                        Cube__SavedState saved, const char *reason)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    report_add(report, "sandbox", sandbox->spec->id, outcome, sandbox->node, reason)->saved = saved;
}

void report_stayed(struct report *report, const struct record *record, const char *reason)
{
    add_sandbox(report, record, "stayed", record->sandbox->saved, reason);
}

void report_finish(struct report *report, struct record *record, const char *first,
                   const char *reason)
{
    struct move_outcome outcome;
    struct error err;
    if (!move_finish(record, first, &outcome, &err))
        add_sandbox(report, record, record_is_paused(record) ? "paused" : "stayed",
                    record->sandbox->saved, err.message);
    else if (text_equal(record->sandbox->node, report->message->node))
        add_sandbox(report, record, "stayed", outcome.restored, reason ?: outcome.setback.message);
    else
        add_sandbox(report, record, "moved", outcome.restored, NULL);
}

bool report_evict(struct report *report, struct record *record, struct error *err)
{
    if (!move_store(record, err) || !move_evict(record, err))
        return false;
    add_sandbox(report, record, "stored", record->sandbox->saved, NULL);
    return true;
}

bool report_check_node(const struct report *report, bool must_answer, struct error *err)
{
    const char *node = report->message->node;
    if (!transfer_is_needed(node))
        return error_set(err, ERROR_CONFLICT, "the cluster has no other node");
    if (must_answer && !node_is_ready(node))
        return error_set(err, ERROR_UNAVAILABLE, "the node is not responding");
    return index_check_store(err);
}
