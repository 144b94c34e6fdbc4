#include "scheduler/move/volumes.h"

#include "common/base/alloc.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/shared/transfer.h"
#include "scheduler/volume/place.h"

enum {
    NODES_TRIED_MAX = 16,
    STARTING_CHECK_MS = 20,
};

/* A node may have a copy of the volume that is not the real one. Only these are ever removed. */
static const char *const schema[] = {
    "CREATE TABLE volume_leftovers (volume TEXT, node TEXT, PRIMARY KEY (volume, node))",
};

struct group {
    const char *from;
    json_t *ids;
    struct claim **claims;
    size_t volume_count;
    struct record **records;
    size_t record_count;
};

bool move_volumes_open(struct error *err)
{
    return store_migrate("volume moves", schema, ARRAY_SIZE(schema), err);
}

static const char *volume_at(const struct group *group, size_t index)
{
    return json_string_value(json_array_get(group->ids, index));
}

static bool has_volume(const struct group *group, const char *id)
{
    for (size_t i = 0; i < group->volume_count; i++)
        if (text_equal(volume_at(group, i), id))
            return true;
    return false;
}

static void add_volume(struct group *group, const char *id)
{
    json_array_append_new(group->ids, json_string(id));
    array_append(group->claims, group->volume_count, volume_claim(id));
    volume_set_moving(id, true);
}

/* A sandbox that mounts one of the volumes and is not yet in the group. */
static const struct record *find_outsider(const struct group *group)
{
    const struct record *record;
    table_foreach (record, record_table()) {
        const Cube__SandboxSpec *spec = record->sandbox->spec;
        bool outside = false;
        for (size_t i = 0; i < spec->n_mounts; i++)
            outside |= has_volume(group, spec->mounts[i]->volume_id);
        for (size_t i = 0; outside && i < group->record_count; i++)
            outside = group->records[i] != record;
        if (outside)
            return record;
    }
    return NULL;
}

static void gather(struct group *group)
{
    for (const struct record *outsider; (outsider = find_outsider(group));) {
        auto_free char *id = xstrdup(outsider->sandbox->spec->id);
        struct record *record = record_lock(NULL, id, NULL);
        if (!record) {
            task_sleep(STARTING_CHECK_MS);
            continue;
        }
        array_append(group->records, group->record_count, record);
        const Cube__SandboxSpec *spec = record->sandbox->spec;
        for (size_t i = 0; i < spec->n_mounts; i++)
            if (*spec->mounts[i]->volume_id && !has_volume(group, spec->mounts[i]->volume_id))
                add_volume(group, spec->mounts[i]->volume_id);
    }
}

static void group_clear(struct group *group)
{
    for (size_t i = 0; i < group->record_count; i++)
        record_unlock(group->records[i]);
    for (size_t i = 0; i < group->volume_count; i++) {
        volume_set_moving(volume_at(group, i), false);
        claim_drop(&group->claims[i]);
    }
    json_decref(group->ids);
    free(group->records);
    free(group->claims);
}

static struct usage running_size(const struct group *group)
{
    struct usage total = {0};
    for (size_t i = 0; i < group->record_count; i++) {
        const struct usage *one = &group->records[i]->charged;
        total.sandboxes += one->sandboxes;
        total.cpus += one->cpus;
        total.memory_mib += one->memory_mib;
        total.disk_mib += one->disk_mib;
    }
    return total;
}

static bool suits_all(const struct group *group, const char *node, struct error *err)
{
    for (size_t i = 0; i < group->record_count; i++) {
        struct placement_request request = move_request(group->records[i]);
        request.size = (struct usage){0};
        request.node = node;
        if (!node_place(&request, err))
            return false;
    }
    return true;
}

/* Beside the team's other volumes if it can be, so that a sandbox can still mount any of them. */
static const char *choose_node(const struct group *group, struct error *err)
{
    struct store_rows rows =
        store_read(SQL("SELECT team FROM volumes WHERE id = ?", volume_at(group, 0)));
    auto_free char *team = xstrdup(store_next(&rows) ? store_text(&rows, 0) : "");
    store_done(&rows, NULL);
    auto_free char *beside = volume_node_of_team(team, group->from);
    const char *tried[NODES_TRIED_MAX] = {group->from};
    struct placement_request request = {0};
    if (group->record_count > 0)
        request = move_request(group->records[0]);
    request.size = running_size(group);
    request.prefer = beside;
    request.avoid = tried;
    for (request.avoid_count = 1; request.avoid_count < NODES_TRIED_MAX;) {
        const char *node = node_place(&request, request.avoid_count == 1 ? err : NULL);
        if (!node || suits_all(group, node, err))
            return node;
        tried[request.avoid_count++] = node;
    }
    return NULL;
}

/* Frozen processes keep the volume mounted. */
static bool end_frozen(struct record *record, struct report *report, struct error *err)
{
    if (record_is_paused(record))
        return !*record->sandbox->node || report_evict(report, record, err);
    Cube__NodeSandboxRef ref = CUBE__NODE_SANDBOX_REF__INIT;
    ref.sandbox_id = record->sandbox->spec->id;
    return record->sandbox->saved != CUBE__SAVED_STATE__SAVED_STATE_FROZEN ||
           node_call(record->sandbox->node, &cube__node__descriptor, "Kill", &ref, NULL, NULL, err);
}

/* Nothing is given up until all are safely stored. */
static bool stop_sandboxes(const struct group *group, struct report *report, struct error *err)
{
    for (size_t i = 0; i < group->record_count; i++) {
        struct record *record = group->records[i];
        if (!(record_is_paused(record) ? move_store : move_suspend)(record, err))
            return false;
    }
    for (size_t i = 0; i < group->record_count; i++)
        if (!end_frozen(group->records[i], report, err))
            return false;
    return true;
}

static bool carry_volumes(const struct group *group, const char *to, struct error *err)
{
    auto_free char *ids = json_dumps(group->ids, JSON_COMPACT);
    if (!store_write(
            SQL("REPLACE INTO volume_leftovers SELECT value, ? FROM json_each(?)", to, ids), NULL,
            err))
        return false;
    for (size_t i = 0; i < group->volume_count; i++) {
        Cube__BundleRef ref = bundle_ref(BUNDLE_KIND(VOLUME), volume_at(group, i));
        if (!transfer_send(&ref, group->from, err) || !transfer_deliver(&ref, group->from, to, err))
            return false;
    }
    const struct store_statement *changes[] = {
        SQL("UPDATE volumes SET node = ? WHERE id IN (SELECT value FROM json_each(?))", to, ids),
        SQL("UPDATE OR REPLACE volume_leftovers SET node = ?"
            " WHERE node = ? AND volume IN (SELECT value FROM json_each(?))",
            group->from, to, ids),
    };
    return store_write_all(changes, ARRAY_SIZE(changes), NULL, err);
}

static void move_group(struct report *report, const char *id)
{
    auto_cleanup(group_clear) struct group group = {report->message->node, .ids = json_array()};
    add_volume(&group, id);
    auto_free char *place = volume_node(id);
    if (!place || !text_equal(place, group.from))
        return;
    gather(&group);

    struct error err;
    const char *to = report_check_node(report, true, &err) ? choose_node(&group, &err) : NULL;
    auto_room struct move_room room = {0};
    if (to)
        room = move_room_take(to, running_size(&group));
    bool moved = to && stop_sandboxes(&group, report, &err) && carry_volumes(&group, to, &err);
    const char *node = moved ? to : group.from, *reason = moved ? NULL : err.message;
    for (size_t i = 0; i < group.volume_count; i++)
        report_add(report, "volume", volume_at(&group, i), moved ? "moved" : "stayed", node,
                   reason);
    for (size_t i = 0; i < group.record_count; i++) {
        struct record *record = group.records[i];
        if (record->sandbox->moving)
            report_finish(report, record, node, reason);
        else if (text_equal(record->sandbox->node, group.from))
            report_stayed(report, record, reason);
    }
}

void move_volume(struct report *report, const char *id)
{
    move_group(report, id);
    move_volumes_sweep();
}

static void remove_leftover(const char *id, const char *node)
{
    if (volume_is_moving(id) || !node_is_ready(node) || node_is_held(node))
        return;
    auto_claim struct claim *turn = volume_claim(id);
    int64_t listed;
    struct error err;
    Cube__Volume volume = CUBE__VOLUME__INIT;
    volume.id = (char *)id;
    if (!store_read_int(
            SQL("SELECT 1 FROM volume_leftovers WHERE volume = ? AND node = ?", id, node), &listed,
            &err) ||
        (listed &&
         (!node_call(node, &cube__node_volumes__descriptor, "Delete", &volume, NULL, NULL, &err) ||
          !store_write(SQL("DELETE FROM volume_leftovers WHERE volume = ? AND node = ?", id, node),
                       NULL, &err))))
        log_warn("remove the old copy of volume %s from node %s: %s", id, node, err.message);
}

void move_volumes_sweep(void)
{
    auto_json json_t *leftovers = json_array();
    struct store_rows rows = store_read(SQL("SELECT volume, node FROM volume_leftovers"));
    while (store_next(&rows))
        json_array_append_new(leftovers, json_pack("{ssss}", "volume", store_text(&rows, 0), "node",
                                                   store_text(&rows, 1)));
    store_done(&rows, NULL);
    for (size_t i = 0; i < json_array_size(leftovers); i++)
        remove_leftover(json_get_text(json_array_get(leftovers, i), "volume"),
                        json_get_text(json_array_get(leftovers, i), "node"));
}
