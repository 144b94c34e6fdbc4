#include "scheduler/team/key.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/tls/digest.h"
#include "scheduler/store/store.h"
#include "scheduler/team/team.h"

/* The SDKs refuse keys of any other form. */
#define KEY_PREFIX "e2b_"
/* The id of the key in HOME/admin.key. */
#define ADMIN_KEY_ID "admin"

enum {
    KEY_DIGITS = 40,
    KEY_SIZE = sizeof KEY_PREFIX + KEY_DIGITS,
    KEY_HINT_DIGITS = 4,
    KEY_ID_SIZE = 21,
    KEYS_PER_TEAM_MAX = 1000,
};

static const char *const schema[] = {
    "CREATE TABLE api_keys ("
    "  id TEXT PRIMARY KEY, team TEXT NOT NULL REFERENCES teams, digest TEXT NOT NULL UNIQUE,"
    "  name TEXT NOT NULL, role INTEGER NOT NULL, hint TEXT NOT NULL,"
    "  created_at INTEGER NOT NULL, expires_at INTEGER NOT NULL);"
    "CREATE INDEX api_keys_by_team ON api_keys (team, created_at)",
};

/* Makes the secret and stores `key`, in place of any with its id. */
static bool issue(Cube__ApiKey *key, char secret[KEY_SIZE], struct error *err)
{
    text_copy(secret, KEY_SIZE, KEY_PREFIX);
    random_hex(secret + strlen(KEY_PREFIX), KEY_DIGITS + 1);
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, secret, strlen(secret));
    key->key = secret;
    key->hint = secret + strlen(secret) - KEY_HINT_DIGITS;
    key->created_at = clock_wall_ms();

    int64_t added;
    if (!store_write(SQL("REPLACE INTO api_keys SELECT ?, ?, ?, ?, ?, ?, ?, ? "
                         "WHERE (SELECT count(*) FROM api_keys WHERE team = ?2 AND id != ?1) < ?",
                         key->id, key->team, digest, key->name, key->role, key->hint,
                         key->created_at, key->expires_at, KEYS_PER_TEAM_MAX),
                     &added, err))
        return false;
    if (added == 0)
        return error_set(err, ERROR_QUOTA, "team %s already has %d keys", key->team,
                         KEYS_PER_TEAM_MAX);
    log_info("key %s was issued to team %s", key->id, key->team);
    return true;
}

static bool serve_authenticate(struct rpc_call *call, const void *message, void *context,
                               struct error *err)
{
    (void)context;
    const Cube__KeyDigest *request = message;
    auto_rows struct store_rows rows = store_read(SQL(
        "SELECT team, role, expires_at, id, name FROM api_keys WHERE digest = ?", request->digest));
    if (!store_next(&rows))
        return store_done(&rows, err) &&
               error_set(err, ERROR_UNAUTHENTICATED, "the API key is not valid, or was revoked");
    const Cube__Team *team = team_find(store_text(&rows, 0), err);
    if (!team)
        return false;

    Cube__Caller caller = CUBE__CALLER__INIT;
    caller.team = team->name;
    caller.role = (Cube__Role)store_int(&rows, 1);
    caller.is_operator =
        caller.role == CUBE__ROLE__ROLE_ADMIN && text_equal(team->name, TEAM_DEFAULT);
    caller.expires_at = store_int(&rows, 2);
    caller.key_id = (char *)store_text(&rows, 3);
    caller.key_name = (char *)store_text(&rows, 4);
    caller.requests_per_second = team->quota->requests_per_second;
    if (caller.expires_at && caller.expires_at <= clock_wall_ms())
        return error_set(err, ERROR_UNAUTHENTICATED, "the API key has expired");
    return team_check_enabled(team->name, err) && rpc_reply(call, &caller);
}

/* A call that is sent again after a restart replaces the key whose secret nobody was told. */
static char *id_for_call(const struct rpc_call *call, const char *team, char id[KEY_ID_SIZE])
{
    random_id(id, KEY_ID_SIZE);
    if (*rpc_idempotency_key(call)) {
        auto_free char *name = xasprintf("%s %s", team, rpc_idempotency_key(call));
        char digest[DIGEST_TEXT_SIZE];
        digest_text(digest, name, strlen(name));
        text_format(id, KEY_ID_SIZE, "k%.*s", KEY_ID_SIZE - 2, digest);
    }
    return id;
}

static bool serve_create(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)context;
    Cube__ApiKey key = *(const Cube__ApiKey *)message;
    char id[KEY_ID_SIZE], secret[KEY_SIZE];
    key.id = id_for_call(call, key.team, id);
    return team_find(key.team, err) && issue(&key, secret, err) && rpc_reply(call, &key);
}

static bool serve_list(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__ApiKey *request = message;
    if (!team_find(request->team, err))
        return false;
    Cube__ApiKeyList empty = CUBE__API_KEY_LIST__INIT;
    auto_message Cube__ApiKeyList *list = message_copy(&empty);
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT id, name, role, hint, created_at, expires_at FROM api_keys "
                       "WHERE team = ? ORDER BY created_at",
                       request->team));
    while (store_next(&rows)) {
        Cube__ApiKey key = CUBE__API_KEY__INIT;
        key.team = request->team;
        key.id = (char *)store_text(&rows, 0);
        key.name = (char *)store_text(&rows, 1);
        key.role = (Cube__Role)store_int(&rows, 2);
        key.hint = (char *)store_text(&rows, 3);
        key.created_at = store_int(&rows, 4);
        key.expires_at = store_int(&rows, 5);
        array_append(list->keys, list->n_keys, message_copy(&key));
    }
    return store_done(&rows, err) && rpc_reply(call, list);
}

static bool change(const Cube__ApiKey *key, const struct store_statement *statement,
                   struct error *err)
{
    int64_t changed;
    return store_write(statement, &changed, err) &&
           (changed > 0 || error_set(err, ERROR_NOT_FOUND, "key %.64s was not found", key->id));
}

static bool serve_rename(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call;
    (void)context;
    const Cube__ApiKey *key = message;
    return change(key,
                  SQL("UPDATE api_keys SET name = ? WHERE team = ? AND id = ?", key->name,
                      key->team, key->id),
                  err);
}

static bool serve_delete(struct rpc_call *call, const void *message, void *context,
                         struct error *err)
{
    (void)call;
    (void)context;
    const Cube__ApiKey *key = message;
    if (!change(key, SQL("DELETE FROM api_keys WHERE team = ? AND id = ?", key->team, key->id),
                err))
        return false;
    log_info("key %s of team %s was revoked", key->id, key->team);
    return true;
}

static const struct rpc_method methods[] = {
    {"Authenticate", serve_authenticate}, {"CreateKey", serve_create}, {"ListKeys", serve_list},
    {"RenameKey", serve_rename},          {"DeleteKey", serve_delete},
};

/* In place, since the folder is root's. */
static bool rewrite(const char *path, const char *text, struct error *err)
{
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return (fd >= 0 && file_write_all(fd, text, strlen(text)) && fsync(fd) == 0) ||
           error_from_errno(err, "write %s", path);
}

static bool ensure_admin_key(struct error *err)
{
    auto_free char *path = paths_in_home("admin.key");
    int64_t keys;
    if (!store_read_int(SQL("SELECT count(*) FROM api_keys WHERE team = ?", TEAM_DEFAULT), &keys,
                        err))
        return false;
    struct stat status;
    if (keys > 0 && stat(path, &status) == 0 && status.st_size > 0)
        return true;

    /* The file is written last, so after a crash on the way this all happens again. */
    if (!rewrite(path, "", err))
        return false;
    Cube__ApiKey key = CUBE__API_KEY__INIT;
    key.id = ADMIN_KEY_ID;
    key.team = TEAM_DEFAULT;
    key.name = "admin.key";
    key.role = CUBE__ROLE__ROLE_ADMIN;
    char secret[KEY_SIZE];
    if (!issue(&key, secret, err))
        return false;
    auto_free char *line = xasprintf("%s\n", secret);
    return rewrite(path, line, err);
}

bool keys_start(struct rpc_server *server, struct error *err)
{
    rpc_server_add(server, &cube__teams__descriptor, methods, ARRAY_SIZE(methods), NULL);
    return store_migrate("key", schema, ARRAY_SIZE(schema), err) && ensure_admin_key(err);
}
