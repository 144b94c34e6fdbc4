#include "scheduler/shared/index.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "scheduler/shared/objects.h"
#include "scheduler/store/store.h"

#define MARK "cubicle store 1\n"

enum {
    ID_SIZE = 21,
    REMOVALS_AT_ONCE = 32,
};

/* A bundle's manifest has no chunks, which bundles with a file in common would repeat. */
static const char *const schema[] = {
    "CREATE TABLE shared_store (id TEXT NOT NULL, location TEXT NOT NULL);"
    "INSERT INTO shared_store VALUES (lower(hex(randomblob(10))), '');"
    "CREATE TABLE bundles (kind INTEGER NOT NULL, id TEXT NOT NULL, sent INTEGER NOT NULL,"
    "  manifest BLOB NOT NULL, PRIMARY KEY (kind, id));"
    "CREATE TABLE bundle_files (kind INTEGER, id TEXT, file TEXT, PRIMARY KEY (kind, id, file),"
    "  FOREIGN KEY (kind, id) REFERENCES bundles ON DELETE CASCADE) WITHOUT ROWID;"
    "CREATE INDEX bundle_files_by_file ON bundle_files (file);"
    "CREATE TABLE shared_files (digest TEXT PRIMARY KEY, seen_by TEXT) WITHOUT ROWID;"
    "CREATE TABLE file_chunks (file TEXT REFERENCES shared_files ON DELETE CASCADE,"
    "  position INTEGER, chunk TEXT NOT NULL, PRIMARY KEY (file, position)) WITHOUT ROWID;"
    "CREATE INDEX file_chunks_by_chunk ON file_chunks (chunk);"
    "CREATE TABLE chunks (digest TEXT PRIMARY KEY, size INTEGER NOT NULL,"
    "  damaged INTEGER NOT NULL DEFAULT 0, unused_since INTEGER) WITHOUT ROWID;"
    "CREATE INDEX chunks_unused ON chunks (unused_since) WHERE unused_since NOT NULL",
};

static char cluster[ID_SIZE], process[ID_SIZE];
/* Held while chunks are listed as used, and while unused ones are removed. */
static struct task_mutex lock;
/* A bundle may have gone since unused chunks were last looked for. */
static bool shrunk = true;

bool index_open(struct error *err)
{
    random_id(process, sizeof process);
    if (!store_migrate("shared", schema, ARRAY_SIZE(schema), err))
        return false;
    auto_rows struct store_rows rows = store_read(SQL("SELECT id FROM shared_store"));
    text_copy(cluster, sizeof cluster, store_next(&rows) ? store_text(&rows, 0) : "");
    return store_done(&rows, err);
}

char *index_key(const char *name)
{
    return xasprintf("%s/%s", cluster, name);
}

char *index_chunk_key(const char *digest)
{
    return xasprintf("%s/%.2s/%s", cluster, digest, digest);
}

static bool is_true(const struct store_statement *query)
{
    int64_t value = 0;
    return store_read_int(query, &value, NULL) && value;
}

static bool is_known_place(void)
{
    return is_true(SQL("SELECT location = ? FROM shared_store", objects_location()));
}

static bool take_on(const char *mark_key, struct error *err)
{
    const struct store_statement *changes[] = {
        SQL("UPDATE bundles SET sent = 0"),
        SQL("UPDATE shared_files SET seen_by = NULL"),
        SQL("UPDATE shared_store SET location = ''"),
    };
    if (!store_write_all(changes, ARRAY_SIZE(changes), NULL, err) ||
        !objects()->put(mark_key, (ProtobufCBinaryData){strlen(MARK), (uint8_t *)MARK}, err))
        return false;
    log_info("the shared store is now at %s", objects_location());
    return store_write(SQL("UPDATE shared_store SET location = ?", objects_location()), NULL, err);
}

bool index_check_store(struct error *err)
{
    auto_free char *key = index_key("format");
    ProtobufCBinaryData mark = {0};
    bool known = is_known_place(), found = objects()->get(key, &mark, err);
    auto_free char *text = (char *)mark.data;
    if (!found && err->code != ERROR_NOT_FOUND)
        return false;
    if (found && !text_equal(text, MARK))
        return error_set(err, ERROR_CORRUPT, "the store at %s is damaged, or from a later release",
                         objects_location());
    if (found && known)
        return true;
    /* The default folder is not in a backup of the control plane, and cannot be a lost mount. */
    if (known && !objects_are_default() && is_true(SQL("SELECT 1 FROM bundles")))
        return error_set(err, ERROR_UNAVAILABLE,
                         "the store at %s has lost its content: bring that back, or set another "
                         "folder or prefix",
                         objects_location());
    task_mutex_hold(&lock);
    /* Another task may have been quicker. */
    return (is_known_place() && objects()->find(key, err)) || take_on(key, err);
}

enum index_state index_state(const Cube__BundleRef *ref)
{
    int64_t state = INDEX_ABSENT;
    store_read_int(SQL("SELECT iif(sent AND location = ?, ?, ?) FROM bundles, shared_store"
                       " WHERE kind = ? AND bundles.id = ?",
                       objects_location(), INDEX_SENT, INDEX_UNSURE, ref->kind, ref->id),
                   &state, NULL);
    return (enum index_state)state;
}

bool index_add(const Cube__BundleRef *ref, const Cube__Bundle *bundle, struct error *err)
{
    task_mutex_hold(&lock);
    auto_free Cube__BundleFile *bare = xcalloc(bundle->n_files, sizeof *bare);
    auto_free Cube__BundleFile **list = xcalloc(bundle->n_files, sizeof(void *));
    auto_json json_t *files = json_array();
    auto_json json_t *chunks = json_array();
    for (size_t i = 0; i < bundle->n_files; i++) {
        const Cube__BundleFile *file = bundle->files[i];
        bare[i] = *file;
        bare[i].n_chunks = 0;
        list[i] = &bare[i];
        json_array_append_new(files, json_string(file->digest));
        bool listed = is_true(SQL("SELECT 1 FROM shared_files WHERE digest = ?", file->digest));
        for (size_t j = 0; !listed && j < file->n_chunks; j++)
            json_array_append_new(
                chunks, json_pack("[sIsI]", file->digest, (json_int_t)file->chunks[j]->index,
                                  file->chunks[j]->digest, (json_int_t)file->chunks[j]->size));
    }
    Cube__Bundle manifest = *bundle;
    manifest.files = list;
    auto_free char *file_list = json_dumps(files, JSON_COMPACT);
    auto_free char *chunk_list = json_dumps(chunks, JSON_COMPACT);
    const struct store_statement *changes[] = {
        SQL("DELETE FROM bundles WHERE kind = ? AND id = ?", ref->kind, ref->id),
        SQL("INSERT INTO bundles VALUES (?, ?, 0, ?)", ref->kind, ref->id, sql_message(&manifest)),
        SQL("INSERT OR IGNORE INTO bundle_files SELECT ?, ?, value FROM json_each(?)", ref->kind,
            ref->id, file_list),
        SQL("INSERT OR IGNORE INTO shared_files SELECT value, NULL FROM json_each(?)", file_list),
        SQL("INSERT OR IGNORE INTO file_chunks SELECT json_extract(value, '$[0]'),"
            " json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(?)",
            chunk_list),
        SQL("INSERT INTO chunks (digest, size)"
            " SELECT json_extract(value, '$[2]'), json_extract(value, '$[3]') FROM json_each(?)"
            " WHERE true ON CONFLICT DO UPDATE SET unused_since = NULL",
            chunk_list),
    };
    shrunk = true;
    return store_write_all(changes, ARRAY_SIZE(changes), NULL, err);
}

static bool load_chunks(Cube__BundleFile *file, struct error *err)
{
    auto_rows struct store_rows rows = store_read(SQL(
        "SELECT position, chunk FROM file_chunks WHERE file = ? ORDER BY position", file->digest));
    while (store_next(&rows)) {
        Cube__BundleChunk chunk = CUBE__BUNDLE_CHUNK__INIT;
        chunk.index = (uint32_t)store_int(&rows, 0);
        chunk.digest = (char *)store_text(&rows, 1);
        array_append(file->chunks, file->n_chunks, message_copy(&chunk));
    }
    return store_done(&rows, err);
}

Cube__Bundle *index_load(const Cube__BundleRef *ref, struct error *err)
{
    struct store_rows rows = store_read(
        SQL("SELECT manifest FROM bundles WHERE kind = ? AND id = ?", ref->kind, ref->id));
    auto_message Cube__Bundle *bundle =
        store_next(&rows) ? store_message(&rows, 0, &cube__bundle__descriptor) : NULL;
    if (store_done(&rows, err) && !bundle)
        error_format(err, ERROR_NOT_FOUND, "it is not in the store");
    for (size_t i = 0; bundle && i < bundle->n_files; i++)
        if (!load_chunks(bundle->files[i], err))
            return NULL;
    return bundle && bundle_check(bundle, err) ? take_pointer(&bundle) : NULL;
}

bool index_set_sent(const Cube__BundleRef *ref, struct error *err)
{
    const struct store_statement *changes[] = {
        SQL("UPDATE shared_files SET seen_by = ?1 WHERE seen_by IS NOT ?1"
            " AND digest IN (SELECT file FROM bundle_files WHERE kind = ?2 AND id = ?3)"
            " AND NOT EXISTS (SELECT 1 FROM file_chunks JOIN chunks ON chunks.digest = chunk"
            "   WHERE file = shared_files.digest AND damaged)",
            process, ref->kind, ref->id),
        SQL("UPDATE bundles SET sent = 1 WHERE kind = ?2 AND id = ?3 AND NOT EXISTS"
            " (SELECT 1 FROM bundle_files JOIN shared_files ON digest = file"
            "   WHERE kind = ?2 AND id = ?3 AND seen_by IS NOT ?1)",
            process, ref->kind, ref->id),
    };
    int64_t changed;
    return store_write_all(changes, ARRAY_SIZE(changes), &changed, err) &&
           (changed > 0 ||
            error_set(err, ERROR_UNAVAILABLE, "one of its chunks was found damaged meanwhile"));
}

bool index_forget(const Cube__BundleRef *ref, struct error *err)
{
    shrunk = true;
    return store_write(SQL("DELETE FROM bundles WHERE kind = ? AND id = ?", ref->kind, ref->id),
                       NULL, err);
}

Cube__BundleCopies *index_list(struct error *err)
{
    auto_message Cube__BundleCopies *list = bundle_copies_new();
    auto_rows struct store_rows rows = store_read(SQL("SELECT kind, id FROM bundles"));
    while (store_next(&rows))
        bundle_copies_add(list, (Cube__BundleRef__Kind)store_int(&rows, 0), store_text(&rows, 1));
    return store_done(&rows, err) ? take_pointer(&list) : NULL;
}

bool index_file_is_sent(const char *digest)
{
    return is_true(SQL("SELECT seen_by IS ? FROM shared_files WHERE digest = ?", process, digest));
}

bool index_chunk_is_damaged(const char *digest)
{
    return is_true(SQL("SELECT damaged FROM chunks WHERE digest = ?", digest));
}

bool index_set_damaged(const char *digest, bool damaged, struct error *err)
{
    if (!damaged && !index_chunk_is_damaged(digest))
        return true;
    const struct store_statement *changes[] = {
        SQL("UPDATE chunks SET damaged = ? WHERE digest = ?", damaged, digest),
        SQL("UPDATE shared_files SET seen_by = NULL"
            " WHERE digest IN (SELECT file FROM file_chunks WHERE chunk = ?)",
            digest),
        SQL("UPDATE bundles SET sent = 0 WHERE (kind, id) IN"
            " (SELECT kind, id FROM bundle_files JOIN file_chunks USING (file) WHERE chunk = ?)",
            digest),
    };
    return store_write_all(changes, damaged ? ARRAY_SIZE(changes) : 1, NULL, err);
}

static bool mark_unused(struct error *err)
{
    task_mutex_hold(&lock);
    const struct store_statement *changes[] = {
        SQL("DELETE FROM shared_files WHERE digest NOT IN (SELECT file FROM bundle_files)"),
        SQL("UPDATE chunks SET unused_since = ? WHERE unused_since IS NULL"
            " AND digest NOT IN (SELECT chunk FROM file_chunks)",
            clock_wall_ms()),
    };
    shrunk = false;
    bool marked = store_write_all(changes, ARRAY_SIZE(changes), NULL, err);
    shrunk |= !marked;
    return marked;
}

static bool remove_some(size_t *count, struct error *err)
{
    task_mutex_hold(&lock);
    auto_json json_t *digests = json_array();
    struct store_rows rows = store_read(
        SQL("SELECT digest FROM chunks WHERE unused_since <= ? LIMIT ?",
            clock_wall_ms() - objects_settings()->keep_seconds * 1000, REMOVALS_AT_ONCE));
    while (store_next(&rows))
        json_array_append_new(digests, json_string(store_text(&rows, 0)));
    if (!store_done(&rows, err))
        return false;
    *count = json_array_size(digests);
    for (size_t i = 0; i < *count; i++) {
        auto_free char *key = index_chunk_key(json_string_value(json_array_get(digests, i)));
        if (!objects()->remove(key, err))
            return false;
    }
    auto_free char *list = json_dumps(digests, JSON_COMPACT);
    return *count == 0 ||
           store_write(
               SQL("DELETE FROM chunks WHERE digest IN (SELECT value FROM json_each(?))", list),
               NULL, err);
}

bool index_collect(struct error *err)
{
    if (shrunk && !mark_unused(err))
        return false;
    for (size_t count = REMOVALS_AT_ONCE; count == REMOVALS_AT_ONCE;)
        if (!remove_some(&count, err))
            return false;
    return true;
}

bool index_count(Cube__SharedStoreStatus *status, struct error *err)
{
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT (SELECT count(*) FROM bundles), count(*), coalesce(sum(size), 0) FROM chunks"));
    if (store_next(&rows)) {
        status->bundles = (uint64_t)store_int(&rows, 0);
        status->chunks = (uint64_t)store_int(&rows, 1);
        status->bytes = (uint64_t)store_int(&rows, 2);
    }
    return store_done(&rows, err);
}
