#include "scheduler/sandbox/query.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "scheduler/sandbox/record.h"

/* A page ends early rather than pass this. */
#define PAGE_BYTES_MAX (8 * MIB)

static bool has_pair(const Cube__Sandbox *sandbox, const Cube__Pair *wanted)
{
    for (size_t i = 0; i < sandbox->n_metadata; i++) {
        if (text_equal(sandbox->metadata[i]->key, wanted->key))
            return text_equal(sandbox->metadata[i]->value, wanted->value);
    }
    return false;
}

static bool matches(const struct record *record, const Cube__SandboxQuery *query)
{
    const Cube__Sandbox *sandbox = record->sandbox;
    if (record_is_starting(record) || !text_equal(sandbox->spec->team, query->team) ||
        !(record_is_paused(record) ? query->paused : query->running) ||
        sandbox->started_at < query->started_after)
        return false;
    if (*query->template_name && !text_equal(query->template_name, sandbox->spec->template_id) &&
        !text_equal(query->template_name, sandbox->alias))
        return false;
    for (size_t i = 0; i < query->n_metadata; i++) {
        if (!has_pair(sandbox, query->metadata[i]))
            return false;
    }
    return true;
}

/* Positive if the sandbox comes after the given place. */
static int compare_place(const Cube__Sandbox *sandbox, int64_t time, const char *id,
                         const Cube__SandboxQuery *query)
{
    int order = sandbox->started_at == time ? strcmp(sandbox->spec->id, id)
                                            : (sandbox->started_at > time ? 1 : -1);
    return query->oldest_first ? order : -order;
}

static int compare_sandboxes(const void *a, const void *b, void *query)
{
    const Cube__Sandbox *other = *(const Cube__Sandbox *const *)b;
    return compare_place(*(const Cube__Sandbox *const *)a, other->started_at, other->spec->id,
                         query);
}

static Cube__Sandbox *copy_for_list(const Cube__Sandbox *sandbox)
{
    Cube__SandboxSpec spec = *sandbox->spec;
    spec.n_env = 0;
    spec.access_token = spec.traffic_token = "";
    Cube__Sandbox listed = *sandbox;
    listed.spec = &spec;
    return message_copy(&listed);
}

Cube__SandboxPage *query_sandboxes(const struct table *records, const Cube__SandboxQuery *query)
{
    Cube__SandboxPage *page = xnew(Cube__SandboxPage);
    cube__sandbox_page__init(page);
    auto_free const Cube__Sandbox **found = xcalloc(records->count + 1, sizeof(void *));
    size_t count = 0;
    const Cube__PageMark *after = query->after;
    const struct record *record;
    table_foreach (record, records) {
        if (!matches(record, query))
            continue;
        page->total_running += !record_is_paused(record);
        if (!after || compare_place(record->sandbox, after->time, after->id, query) > 0)
            found[count++] = record->sandbox;
    }
    qsort_r(found, count, sizeof(void *), compare_sandboxes, (void *)query);

    size_t wanted = MIN(count, query->limit), bytes = 0;
    page->sandboxes = xcalloc(wanted + 1, sizeof(void *));
    while (page->n_sandboxes < wanted && bytes < PAGE_BYTES_MAX) {
        Cube__Sandbox *listed = copy_for_list(found[page->n_sandboxes]);
        page->sandboxes[page->n_sandboxes++] = listed;
        bytes += cube__sandbox__get_packed_size(listed);
    }
    if (page->n_sandboxes > 0 && page->n_sandboxes < count) {
        Cube__PageMark next = CUBE__PAGE_MARK__INIT;
        next.time = found[page->n_sandboxes - 1]->started_at;
        next.id = found[page->n_sandboxes - 1]->spec->id;
        page->next = message_copy(&next);
    }
    return page;
}
