#include "scheduler/secret/secret.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "common/net/placeholder.h"
#include "scheduler/secret/grant.h"
#include "scheduler/secret/vault.h"
#include "scheduler/store/store.h"

#define ID_PREFIX "sec_"

enum {
    ID_SIZE = sizeof(ID_PREFIX) + 20
};

static const char *const migrations[] = {
    "CREATE TABLE secrets (team TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL UNIQUE,"
    " record BLOB NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (team, name))",
};

/* Writes are rare, and each reads before it writes. */
static struct task_mutex writing;

Cube__Secret *secret_find(const char *team, const char *name, struct error *err)
{
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT record FROM secrets WHERE team = ?1 AND (name = lower(?2) OR id = ?2)", team,
            name));
    Cube__Secret *secret =
        store_next(&rows) ? store_message(&rows, 0, &cube__secret__descriptor) : NULL;
    if (store_done(&rows, err) && !secret)
        error_format(err, ERROR_NOT_FOUND, "secret %.128s was not found", name);
    return secret;
}

static bool save(const Cube__Secret *secret, const Cube__SecretWrite *request, struct error *err)
{
    ProtobufCBinaryData sealed = vault_seal(request->team, request->value);
    bool ok = store_write(SQL("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?)",
                              request->team, secret->name, secret->id, sql_message(secret),
                              sql_blob(sealed.data, sealed.len)),
                          NULL, err);
    free(sealed.data);
    if (ok)
        log_info("secret %s of team %s is at version %lld", secret->name, request->team,
                 (long long)secret->version);
    return ok;
}

static bool check_room(const char *team, const char *name, struct error *err)
{
    int64_t same, count;
    if (!store_read_int(SQL("SELECT count(*) FROM secrets WHERE team = ? AND name = ?", team, name),
                        &same, err) ||
        !store_read_int(SQL("SELECT count(*) FROM secrets WHERE team = ?", team), &count, err))
        return false;
    if (same > 0)
        return error_set(err, ERROR_EXISTS, "secret %s exists already", name);
    return count < SECRETS_PER_TEAM ||
           error_set(err, ERROR_CONFLICT, "a team can have %d secrets at most", SECRETS_PER_TEAM);
}

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__SecretWrite *request = message;
    char name[SECRET_NAME_SIZE], id[ID_SIZE] = ID_PREFIX;
    if (!secret_name_parse(request->name, name) || text_after(name, ID_PREFIX))
        return error_set(err, ERROR_INVALID,
                         "\"%.128s\" cannot name a secret: use letters, digits, '-', '_' and '.', "
                         "and do not start with " ID_PREFIX,
                         request->name);
    random_id(id + strlen(ID_PREFIX), sizeof(id) - strlen(ID_PREFIX));
    Cube__Secret secret = CUBE__SECRET__INIT;
    secret.id = id;
    secret.name = name;
    secret.version = 1;
    secret.metadata = request->metadata;
    secret.n_metadata = request->n_metadata;
    secret.created_at = secret.updated_at = clock_wall_ms();
    task_mutex_hold(&writing);
    return check_room(request->team, name, err) && save(&secret, request, err) &&
           rpc_reply(call, &secret);
}

static bool serve_update(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__SecretWrite *request = message;
    task_mutex_hold(&writing);
    auto_message Cube__Secret *old = secret_find(request->team, request->name, err);
    if (!old)
        return false;
    Cube__Secret secret = *old;
    secret.version++;
    secret.updated_at = clock_wall_ms();
    if (request->set_metadata) {
        secret.metadata = request->metadata;
        secret.n_metadata = request->n_metadata;
    }
    return save(&secret, request, err) && rpc_reply(call, &secret);
}

static bool serve_get(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__SecretRef *ref = message;
    auto_message Cube__Secret *secret = secret_find(ref->team, ref->name, err);
    return secret && rpc_reply(call, secret);
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__SecretListRequest *request = message;
    auto_message Cube__SecretList *list = xnew(Cube__SecretList);
    cube__secret_list__init(list);
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT record FROM secrets WHERE team = ? AND name > ? ORDER BY name",
                       request->team, request->after));
    while ((list->more = store_next(&rows)) && list->n_secrets < request->limit) {
        Cube__Secret *secret = store_message(&rows, 0, &cube__secret__descriptor);
        if (secret)
            array_append(list->secrets, list->n_secrets, secret);
    }
    return store_done(&rows, err) && rpc_reply(call, list);
}

static bool serve_delete(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call;
    (void)context;
    const Cube__SecretRef *ref = message;
    task_mutex_hold(&writing);
    auto_message Cube__Secret *secret = secret_find(ref->team, ref->name, err);
    if (!secret || !store_write(SQL("DELETE FROM secrets WHERE id = ?", secret->id), NULL, err))
        return false;
    log_info("secret %s of team %s was deleted", secret->name, ref->team);
    return true;
}

struct lookup {
    const char *team;
    char *value; /* the last one */
    bool failed;
    struct error *err;
};

static const char *value_of(const char *name, void *context)
{
    struct lookup *lookup = context;
    if (lookup->failed)
        return NULL;
    free(take_pointer(&lookup->value));
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT sealed FROM secrets WHERE team = ?1 AND (name = ?2 OR id = ?2)",
                       lookup->team, name));
    if (store_next(&rows)) {
        size_t size;
        const void *sealed = store_blob(&rows, 0, &size);
        lookup->value = vault_unseal(lookup->team, sealed, size, lookup->err);
    } else if (store_done(&rows, lookup->err)) {
        error_format(lookup->err, ERROR_NOT_FOUND, "secret %s was not found", name);
    }
    lookup->failed = !lookup->value;
    return lookup->value;
}

static char *reveal(const char *team, const Cube__NetworkText *text, struct error *err)
{
    if (text->sealed.len > 0)
        return vault_unseal(team, text->sealed.data, text->sealed.len, err);
    struct lookup lookup = {.team = team, .err = err};
    auto_free char *filled = placeholder_fill(text->text, value_of, &lookup);
    free(lookup.value);
    if (!filled)
        error_format(err, ERROR_TOO_LARGE, "with its secrets a header is too long");
    return lookup.failed ? NULL : take_pointer(&filled);
}

static bool serve_reveal(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    const Cube__SecretRevealRequest *request = message;
    if (!grant_check(rpc_caller(call), request, err))
        return false;
    auto_message Cube__SecretValues *reply = xnew(Cube__SecretValues);
    cube__secret_values__init(reply);
    for (size_t i = 0; i < request->n_texts; i++) {
        char *value = reveal(request->team, request->texts[i], err);
        if (!value)
            return false;
        array_append(reply->values, reply->n_values, value);
    }
    return rpc_reply(call, reply);
}

bool secrets_start(struct rpc_server *server, struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Create", serve_create}, {"Update", serve_update}, {"Get", serve_get},
        {"List", serve_list},     {"Delete", serve_delete}, {"Reveal", serve_reveal},
    };
    auto_free char *key = paths_in_home("scheduler/secrets.key");
    int64_t count;
    if (!store_migrate("secrets", migrations, ARRAY_SIZE(migrations), err) ||
        !store_read_int(SQL("SELECT count(*) FROM secrets"), &count, err) ||
        !vault_open(key, count > 0, err))
        return false;
    rpc_server_add(server, &cube__secrets__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return true;
}
