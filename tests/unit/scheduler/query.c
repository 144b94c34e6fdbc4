#include <criterion/criterion.h>

#include "common/base/text.h"
#include "scheduler/sandbox/query.h"
#include "scheduler/sandbox/record.h"

enum {
    COUNT = 60
};

static struct entry {
    struct record record;
    Cube__Sandbox sandbox;
    Cube__SandboxSpec spec;
    char id[8];
    int seen;
} entries[COUNT];

static void fill(struct table *records, unsigned *seed)
{
    for (int i = 0; i < COUNT; i++) {
        struct entry *entry = &entries[i];
        *entry = (struct entry){.sandbox = CUBE__SANDBOX__INIT, .spec = CUBE__SANDBOX_SPEC__INIT};
        text_format(entry->id, sizeof entry->id, "%d", i);
        entry->spec.id = entry->id;
        entry->spec.team = rand_r(seed) % 4 ? "ours" : "theirs";
        entry->spec.access_token = "secret";
        entry->sandbox.spec = &entry->spec;
        entry->sandbox.started_at = rand_r(seed) % 10;
        entry->sandbox.state = (Cube__SandboxState)(1 + rand_r(seed) % 3);
        entry->record.sandbox = &entry->sandbox;
        table_put(records, entry->id, &entry->record);
    }
}

static void walk_pages(struct table *records, Cube__SandboxQuery query, unsigned *seed)
{
    auto_message Cube__SandboxPage *last = NULL;
    int64_t previous = query.oldest_first ? INT64_MIN : INT64_MAX;
    do {
        Cube__SandboxPage *page = query_sandboxes(records, &query);
        message_free(last);
        last = page;
        cr_assert_leq(page->n_sandboxes, query.limit);
        for (size_t i = 0; i < page->n_sandboxes; i++) {
            const Cube__Sandbox *sandbox = page->sandboxes[i];
            cr_assert(query.oldest_first ? sandbox->started_at >= previous
                                         : sandbox->started_at <= previous);
            cr_assert_str_empty(sandbox->spec->access_token);
            previous = sandbox->started_at;
            entries[strtol(sandbox->spec->id, NULL, 10)].seen++;
            if (rand_r(seed) % 2)
                table_remove(records, sandbox->spec->id);
        }
        query.after = page->next;
    } while (query.after);
}

Test(query, pages_show_each_match_once_despite_equal_times_and_removals)
{
    for (unsigned round = 0; round < 40; round++) {
        unsigned seed = round;
        struct table records = {0};
        fill(&records, &seed);
        Cube__SandboxQuery query = CUBE__SANDBOX_QUERY__INIT;
        query.team = "ours";
        query.running = true;
        query.paused = round % 3 > 0;
        query.oldest_first = round % 2 == 1;
        query.limit = 1 + round % 7;
        walk_pages(&records, query, &seed);
        for (int i = 0; i < COUNT; i++) {
            const struct record *record = &entries[i].record;
            bool wanted = text_equal(entries[i].spec.team, "ours") && !record_is_starting(record) &&
                          (query.paused || !record_is_paused(record));
            cr_assert_eq(entries[i].seen, wanted, "round %u, sandbox %d", round, i);
        }
        table_clear(&records, NULL);
    }
}
