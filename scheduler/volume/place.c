#include "scheduler/volume/place.h"

#include "common/base/alloc.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/store/store.h"

#define CLAIM_KIND "place of volume"

static struct table moving;

struct claim *volume_claim(const char *id)
{
    return claim_take(CLAIM_KIND, id);
}

void volume_set_moving(const char *id, bool is_moving)
{
    if (is_moving)
        table_put(&moving, id, &moving);
    else
        table_remove(&moving, id);
}

bool volume_is_moving(const char *id)
{
    return table_get(&moving, id) != NULL;
}

static char *read_text(const struct store_statement *query)
{
    auto_rows struct store_rows rows = store_read(query);
    return store_next(&rows) ? xstrdup(store_text(&rows, 0)) : NULL;
}

void volume_await_mounts(const Cube__SandboxSpec *spec)
{
    for (size_t i = 0; i < spec->n_mounts; i++) {
        auto_free char *id = read_text(SQL("SELECT id FROM volumes WHERE team = ? AND name = ?",
                                           spec->team, spec->mounts[i]->name));
        auto_claim struct claim *turn = id && volume_is_moving(id) ? volume_claim(id) : NULL;
    }
}

bool volume_any_on(const char *node)
{
    auto_free char *id =
        read_text(SQL("SELECT id FROM volumes WHERE name NOT NULL AND node = ?", node));
    return id != NULL;
}

char *volume_node(const char *id)
{
    return read_text(SQL("SELECT node FROM volumes WHERE name NOT NULL AND id = ?", id));
}

char *volume_node_of_mounts(const Cube__SandboxSpec *spec)
{
    for (size_t i = 0; i < spec->n_mounts; i++)
        if (*spec->mounts[i]->volume_id)
            return volume_node(spec->mounts[i]->volume_id);
    return NULL;
}

char *volume_node_of_team(const char *team, const char *besides)
{
    return read_text(SQL("SELECT node FROM volumes WHERE team = ? AND node != ?"
                         " GROUP BY node ORDER BY count(*) DESC",
                         team, besides));
}

const char *volume_choose_node(const char *team, struct error *err)
{
    auto_free char *beside = volume_node_of_team(team, "");
    return node_place(&(struct placement_request){.prefer = beside}, err);
}

bool volume_check_mounts(const Cube__SandboxSpec *spec, const char *node, struct error *err)
{
    for (size_t i = 0; i < spec->n_mounts; i++) {
        const Cube__VolumeMount *mount = spec->mounts[i];
        auto_free char *place = volume_node(mount->volume_id);
        if (place && (volume_is_moving(mount->volume_id) || !text_equal(place, node)))
            return error_set(err, ERROR_UNAVAILABLE, "volume %s is moving to another node",
                             mount->name);
    }
    return true;
}
