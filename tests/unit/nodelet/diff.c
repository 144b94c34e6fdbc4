#include <criterion/criterion.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "nodelet/checkpoint/diff.h"

/* In the order of a diff. The first is a folder that holds the next two. */
static const char *const names[] = {"/d", "/d/a", "/d/b", "/e", "/f"};

enum {
    NAME_COUNT = ARRAY_SIZE(names),
    ABSENT = 0,
    ORIGINAL = 1, /* as the lower layers have it; greater numbers are later writes */
};

struct state {
    int version[NAME_COUNT];
    Cube__AgentChange entries[NAME_COUNT], *list[NAME_COUNT];
    Cube__AgentChanges changes;
};

static uint32_t mode_of(const struct state *state, size_t i)
{
    return state->version[i] == ABSENT ? 0 : i == 0 ? S_IFDIR | 0755 : S_IFREG | 0644;
}

static bool look_up(const char *path, uint32_t *mode, void *context, struct error *err)
{
    for (size_t i = 0; i < NAME_COUNT; i++)
        if (text_equal(names[i], path)) {
            *mode = mode_of(context, i);
            return true;
        }
    return error_set(err, ERROR_INVALID, "asked about %s", path);
}

/* A random state over `lower`, listed as overlayfs would hold it. */
static void make_state(struct state *state, const bool *lower, unsigned *seed)
{
    cube__agent_changes__init(&state->changes);
    state->changes.changes = state->list;
    for (size_t i = 0; i < NAME_COUNT; i++) {
        int version = rand_r(seed) % 4;
        if (version == ORIGINAL && !lower[i])
            version = ABSENT;
        if (i == 0)
            version = 2;
        state->version[i] = version;
        if (version == ORIGINAL || (version == ABSENT && !lower[i]))
            continue;
        Cube__AgentChange *entry = &state->entries[i];
        cube__agent_change__init(entry);
        entry->path = (ProtobufCBinaryData){strlen(names[i]), (uint8_t *)names[i]};
        entry->mode = mode_of(state, i);
        entry->changed_ns = i == 0 ? rand_r(seed) : version;
        state->list[state->changes.n_changes++] = entry;
    }
}

Test(diff, agrees_with_comparing_the_whole_trees)
{
    unsigned seed = 11;
    for (int round = 0; round < 2000; round++) {
        bool lower[NAME_COUNT];
        for (size_t i = 0; i < NAME_COUNT; i++)
            lower[i] = i == 0 || rand_r(&seed) % 2;
        struct state before, after;
        make_state(&before, lower, &seed);
        make_state(&after, lower, &seed);
        auto_message Cube__NodeDiff *diff =
            diff_compute(&(struct diff_side){&before.changes, look_up, &before},
                         &(struct diff_side){&after.changes, look_up, &after}, NULL);

        size_t seen = 0;
        bool right = diff != NULL;
        for (size_t i = 0; right && i < NAME_COUNT; i++) {
            if (before.version[i] == after.version[i])
                continue;
            Cube__NodeFileChange__Kind kind =
                before.version[i] == ABSENT  ? CUBE__NODE_FILE_CHANGE__KIND__ADDED
                : after.version[i] == ABSENT ? CUBE__NODE_FILE_CHANGE__KIND__REMOVED
                                             : CUBE__NODE_FILE_CHANGE__KIND__MODIFIED;
            right = seen < diff->n_changes && diff->changes[seen]->kind == kind &&
                    text_equal(diff->changes[seen]->path, names[i]);
            seen++;
        }
        if (!right || seen != diff->n_changes)
            cr_assert_fail("round %d", round);
    }
}

Test(diff, asks_nothing_about_what_a_new_folder_holds_and_repairs_names)
{
    struct state before = {.changes = CUBE__AGENT_CHANGES__INIT}, after = before;
    after.changes.changes = after.list;
    after.changes.n_changes = 2;
    for (size_t i = 0; i < 2; i++) {
        cube__agent_change__init(after.list[i] = &after.entries[i]);
        after.entries[i].path = (ProtobufCBinaryData){2 + 2 * i, (uint8_t *)"/d/\xff"};
        after.entries[i].mode = i ? S_IFREG : S_IFDIR;
    }
    auto_message Cube__NodeDiff *diff =
        diff_compute(&(struct diff_side){&before.changes, look_up, &before},
                     &(struct diff_side){&after.changes, look_up, &after}, NULL);
    cr_assert(diff && diff->n_changes == 2);
    cr_assert_str_eq(diff->changes[1]->path, "/d/\xef\xbf\xbd");
}

Test(diff, names_that_would_swell_when_they_are_shown_are_refused)
{
    const size_t size = 12 * MIB;
    auto_free uint8_t *name = memset(xmalloc(size), 0xff, size);
    Cube__AgentChange change = CUBE__AGENT_CHANGE__INIT, *list = &change;
    change.path = (ProtobufCBinaryData){size, name};
    Cube__AgentChange grown = change, *later = &grown;
    grown.mode = S_IFREG;
    Cube__AgentChanges before = {.n_changes = 1, .changes = &list};
    Cube__AgentChanges after = {.n_changes = 1, .changes = &later};
    struct error err;
    cr_assert_null(diff_compute(&(struct diff_side){.changes = &before},
                                &(struct diff_side){.changes = &after}, &err));
    cr_assert_eq(err.code, ERROR_TOO_LARGE);
}
