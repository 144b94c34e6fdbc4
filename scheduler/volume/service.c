#include "scheduler/volume/service.h"

#include <inttypes.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "scheduler/node/registry.h"
#include "scheduler/sandbox/record.h"
#include "scheduler/store/store.h"
#include "scheduler/team/storage.h"
#include "scheduler/team/team.h"
#include "scheduler/volume/place.h"

#define SELECT_VOLUMES                                                                             \
    "SELECT id, name, token, size_mib, created_at FROM volumes WHERE name NOT NULL"

enum {
    ID_SIZE = 21,
    TOKEN_SIZE = 65
};

static struct settings {
    int64_t default_size, max_size, per_team;
} settings;

/* A row has no name while its image is being made or removed. This is held meanwhile, so a nameless
 * row that is seen under it is a leftover. */
static struct task_mutex changing;

static const char *const schema[] = {
    "CREATE TABLE volumes (id TEXT PRIMARY KEY, team TEXT NOT NULL, name TEXT, node TEXT NOT NULL,"
    " token TEXT NOT NULL, size_mib INTEGER NOT NULL, created_at INTEGER NOT NULL,"
    " UNIQUE (team, name))",
};

bool volumes_configure(struct error *err)
{
    static const struct config_key keys[] = {
        {"default_size", CONFIG_SIZE, offsetof(struct settings, default_size), "10G", 16 * MIB,
         8192 * GIB, NULL},
        {"max_size", CONFIG_SIZE, offsetof(struct settings, max_size), "100G", 16 * MIB, 8192 * GIB,
         NULL},
        {"per_team", CONFIG_INT, offsetof(struct settings, per_team), "100", 0, 100000, NULL},
    };
    return config_read("volumes", keys, ARRAY_SIZE(keys), &settings, err);
}

/* The first column of the first row on the heap, or NULL with `what` not found. */
static char *read_text(const struct store_statement *query, const char *what, struct error *err)
{
    auto_rows struct store_rows rows = store_read(query);
    if (store_next(&rows))
        return xstrdup(store_text(&rows, 0));
    if (store_done(&rows, err))
        error_format(err, ERROR_NOT_FOUND, "volume %s was not found", what);
    return NULL;
}

static Cube__Volume *volume_of_row(struct store_rows *rows)
{
    Cube__Volume volume = CUBE__VOLUME__INIT;
    volume.id = (char *)store_text(rows, 0);
    volume.name = (char *)store_text(rows, 1);
    volume.token = (char *)store_text(rows, 2);
    volume.size_mib = (uint32_t)store_int(rows, 3);
    volume.created_at = store_int(rows, 4);
    return message_copy(&volume);
}

static bool get(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    const Cube__Volume *wanted = request;
    auto_rows struct store_rows rows =
        store_read(SQL(SELECT_VOLUMES " AND team = ? AND id = ?", wanted->team, wanted->id));
    auto_message Cube__Volume *volume = store_next(&rows) ? volume_of_row(&rows) : NULL;
    if (volume)
        return rpc_reply(call, volume);
    return store_done(&rows, err) &&
           error_set(err, ERROR_NOT_FOUND, "volume %s was not found", wanted->id);
}

static bool list(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    auto_message Cube__VolumeList *all = xnew(Cube__VolumeList);
    cube__volume_list__init(all);
    auto_rows struct store_rows rows = store_read(
        SQL(SELECT_VOLUMES " AND team = ? ORDER BY name", ((const Cube__Volume *)request)->team));
    while (store_next(&rows))
        array_append(all->volumes, all->n_volumes, volume_of_row(&rows));
    return store_done(&rows, err) && rpc_reply(call, all);
}

/* Removes the images and rows of a node's nameless volumes. What fails now is tried again when the
 * node next registers. */
static void sweep_locked(const char *node)
{
    struct error err;
    for (;;) {
        auto_free char *id = read_text(
            SQL("SELECT id FROM volumes WHERE name IS NULL AND node = ?", node), "", NULL);
        Cube__Volume volume = CUBE__VOLUME__INIT;
        volume.id = id;
        if (!id)
            return;
        if (!node_call(node, &cube__node_volumes__descriptor, "Delete", &volume, NULL, NULL,
                       &err) ||
            !store_write(SQL("DELETE FROM volumes WHERE id = ?", id), NULL, &err)) {
            log_warn("volume %s is not removed yet: %s", id, err.message);
            return;
        }
    }
}

/* In a restored database, a nameless row may be of a volume that was about to get its name. */
static void sweep(const char *node)
{
    task_mutex_hold(&changing);
    if (!node_is_held(node))
        sweep_locked(node);
}

static bool admit(const Cube__Volume *volume, struct error *err)
{
    int64_t count, namesakes;
    if (!store_read_int(SQL("SELECT count(name) FROM volumes WHERE team = ?", volume->team), &count,
                        err) ||
        !store_read_int(
            SQL("SELECT 1 FROM volumes WHERE team = ? AND name = ?", volume->team, volume->name),
            &namesakes, err))
        return false;
    if (namesakes)
        return error_set(err, ERROR_EXISTS, "a volume named %s already exists", volume->name);
    if (volume->size_mib * MIB > (uint64_t)settings.max_size)
        return error_set(err, ERROR_INVALID, "sizeMB is over this cluster's limit of %" PRId64,
                         settings.max_size >> 20);
    if (!storage_check(volume->team, volume->size_mib * MIB, err))
        return false;
    return count < settings.per_team ||
           error_set(err, ERROR_QUOTA, "the team has reached its quota of %" PRId64 " volumes",
                     settings.per_team);
}

static bool create(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    char id[ID_SIZE], token[TOKEN_SIZE];
    random_id(id, sizeof(id));
    random_hex(token, sizeof(token));
    Cube__Volume volume = *(const Cube__Volume *)request;
    volume.id = id;
    volume.token = token;
    volume.created_at = clock_wall_ms();
    if (!volume.size_mib)
        volume.size_mib = (uint32_t)(MIN(settings.default_size, settings.max_size) >> 20);

    task_mutex_hold(&changing);
    const char *node = admit(&volume, err) ? volume_choose_node(volume.team, err) : NULL;
    if (!node || !store_write(SQL("INSERT INTO volumes VALUES (?, ?, NULL, ?, ?, ?, ?)", id,
                                  volume.team, node, token, volume.size_mib, volume.created_at),
                              NULL, err))
        return false;
    if (node_call(node, &cube__node_volumes__descriptor, "Create", &volume, NULL, NULL, err) &&
        store_write(SQL("UPDATE volumes SET name = ? WHERE id = ?", volume.name, id), NULL, err))
        return rpc_reply(call, &volume);
    sweep_locked(node);
    return false;
}

static bool check_unused(const char *id, struct error *err)
{
    const struct record *record;
    table_foreach (record, record_table()) {
        const Cube__SandboxSpec *spec = record->sandbox->spec;
        for (size_t i = 0; i < spec->n_mounts; i++)
            if (text_equal(spec->mounts[i]->volume_id, id))
                return error_set(err, ERROR_CONFLICT, "volume %s is mounted in sandbox %s",
                                 spec->mounts[i]->name, spec->id);
    }
    return true;
}

/* The volume whose deletion is being stored, which no new sandbox may take. */
static const char *doomed = "";

static bool destroy(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)call, (void)context;
    const Cube__Volume *volume = request;
    auto_claim struct claim *turn = volume_claim(volume->id);
    task_mutex_hold(&changing);
    auto_free char *node =
        read_text(SQL("SELECT node FROM volumes WHERE name NOT NULL AND team = ? AND id = ?",
                      volume->team, volume->id),
                  volume->id, err);
    if (!node || !check_unused(volume->id, err))
        return false;
    doomed = volume->id;
    bool deleted =
        store_write(SQL("UPDATE volumes SET name = NULL WHERE id = ?", volume->id), NULL, err);
    doomed = "";
    sweep_locked(node);
    return deleted;
}

static bool locate(struct rpc_call *call, const void *request, void *context, struct error *err)
{
    (void)context;
    const Cube__Volume *volume = request;
    auto_free char *token =
        read_text(SQL("SELECT token FROM volumes WHERE name NOT NULL AND id = ?", volume->id),
                  volume->id, err);
    if (!token)
        return false;
    if (!text_equal_secret(token, volume->token))
        return error_set(err, ERROR_UNAUTHENTICATED, "the token is not that of this volume");
    auto_free char *team =
        read_text(SQL("SELECT team FROM volumes WHERE id = ?", volume->id), volume->id, err);
    if (!team || !team_check_enabled(team, err))
        return false;
    /* Held through the call, which lets the node serve a volume that was about to leave. */
    auto_claim struct claim *turn = volume_claim(volume->id);
    auto_free char *node =
        read_text(SQL("SELECT node FROM volumes WHERE id = ?", volume->id), volume->id, err);
    auto_message Cube__VolumeLocation *location = NULL;
    if (!node || !node_call(node, &cube__node_volumes__descriptor, "Locate", volume, &location,
                            &(struct rpc_options){.read_only = true}, err))
        return false;
    auto_free char *address = node_stream_address(node, rpc_caller(call), location->socket);
    message_set_text(&location->socket, address);
    return rpc_reply(call, location);
}

bool volumes_resolve(Cube__Sandbox *draft, struct error *err)
{
    for (size_t i = 0; i < draft->spec->n_mounts; i++) {
        Cube__VolumeMount *mount = draft->spec->mounts[i];
        if (text_after(mount->name, "host:"))
            continue;
        auto_rows struct store_rows rows =
            store_read(SQL("SELECT id, node FROM volumes WHERE team = ? AND name = ? AND id != ?",
                           draft->spec->team, mount->name, doomed));
        if (!store_next(&rows))
            return store_done(&rows, err) &&
                   error_set(err, ERROR_NOT_FOUND, "volume %s was not found", mount->name);
        if (*draft->node && !text_equal(draft->node, store_text(&rows, 1)))
            return error_set(err, ERROR_CONFLICT, "volume %s is not on node %s, with the rest",
                             mount->name, draft->node);
        message_set_text(&draft->node, store_text(&rows, 1));
        message_set_text(&mount->volume_id, store_text(&rows, 0));
    }
    return true;
}

bool volumes_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Create", create}, {"Get", get}, {"List", list}, {"Delete", destroy}, {"Locate", locate}};
    rpc_server_add(server, &cube__volumes__descriptor, methods, ARRAY_SIZE(methods), NULL);
    node_on_register(sweep);
    return store_migrate("volumes", schema, ARRAY_SIZE(schema), err);
}
