#include "scheduler/template/listing.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "scheduler/store/store.h"
#include "scheduler/template/builtins.h"

static const char *const migrations[] = {
    "CREATE TABLE templates ("
    "  id TEXT PRIMARY KEY, team TEXT NOT NULL, name TEXT NOT NULL,"
    "  public INTEGER NOT NULL DEFAULT 0, created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL,"
    "  build_count INTEGER NOT NULL DEFAULT 0, spawn_count INTEGER NOT NULL DEFAULT 0,"
    "  spawned_at INTEGER NOT NULL DEFAULT 0, UNIQUE (team, name));"
    /* `tags` is a JSON array of those that move to the build when it succeeds. `stored` is set for
     * as long as its node is to keep it. `outcome` is its last BuildProgress. */
    "CREATE TABLE template_builds ("
    "  id TEXT PRIMARY KEY, template TEXT NOT NULL, node TEXT NOT NULL,"
    "  state INTEGER NOT NULL DEFAULT 0, stored INTEGER NOT NULL DEFAULT 0,"
    "  cpus INTEGER NOT NULL, memory_mb INTEGER NOT NULL, disk_mb INTEGER NOT NULL,"
    "  created_at INTEGER NOT NULL, finished_at INTEGER NOT NULL DEFAULT 0,"
    "  tags TEXT NOT NULL, outcome BLOB);"
    "CREATE INDEX template_builds_by_template ON template_builds (template, created_at);"
    "CREATE INDEX template_builds_by_state ON template_builds (state);"
    "CREATE TABLE template_tags ("
    "  template TEXT NOT NULL, tag TEXT NOT NULL, build TEXT NOT NULL, created_at INTEGER NOT NULL,"
    "  PRIMARY KEY (template, tag));",
    "ALTER TABLE template_builds ADD COLUMN backend TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE template_builds ADD COLUMN size_bytes INTEGER NOT NULL DEFAULT 0",
};

bool listing_migrate(struct error *err)
{
    return store_migrate("templates", migrations, ARRAY_SIZE(migrations), err);
}

bool listing_check_name(const char *what, const char *text, struct error *err)
{
    return text_is_name(text, TEMPLATE_NAME_MAX) ||
           error_set(err, ERROR_INVALID,
                     "'%.140s' is not a valid %s: use 1 to %d letters, digits, '-', '_' and '.'",
                     text, what, TEMPLATE_NAME_MAX);
}

static bool find_builtin(const char *name, struct listing *listing)
{
    auto_message Cube__TemplateManifest *manifest = builtins_load(name, &listing->created_at, NULL);
    if (!manifest)
        return false;
    text_copy(listing->id, sizeof listing->id, name);
    text_copy(listing->name, sizeof listing->name, name);
    listing->is_public = true;
    listing->updated_at = listing->created_at;
    return true;
}

bool listing_find(const char *team, const char *reference, struct listing *listing,
                  struct error *err)
{
    *listing = (struct listing){0};
    auto_free char *copy = xstrdup(reference);
    char *colon = strchr(copy, ':');
    if (colon) {
        *colon = '\0';
        if (!listing_check_name("tag", colon + 1, err))
            return false;
        text_copy(listing->tag, sizeof listing->tag, colon + 1);
    }
    char *slash = strchr(copy, '/');
    if (slash)
        *slash = '\0';
    const char *owner = slash ? copy : team, *name = slash ? slash + 1 : copy;

    auto_rows struct store_rows rows =
        store_read(SQL("SELECT id, team, name, public, created_at, updated_at FROM templates"
                       " WHERE ((team = ?1 AND name = ?2) OR id = ?2) AND (team = ?3 OR public)"
                       " ORDER BY id = ?2 LIMIT 1",
                       owner, name, team));
    if (store_next(&rows)) {
        text_copy(listing->id, sizeof listing->id, store_text(&rows, 0));
        text_copy(listing->team, sizeof listing->team, store_text(&rows, 1));
        text_copy(listing->name, sizeof listing->name, store_text(&rows, 2));
        listing->is_public = store_int(&rows, 3);
        listing->created_at = store_int(&rows, 4);
        listing->updated_at = store_int(&rows, 5);
        return true;
    }
    if (!store_done(&rows, err))
        return false;
    return (!slash && find_builtin(name, listing)) ||
           error_set(err, ERROR_NOT_FOUND, "template '%.300s' not found", reference);
}

bool listing_find_own(const char *team, const char *reference, struct listing *listing,
                      struct error *err)
{
    if (!listing_find(team, reference, listing, err))
        return false;
    return text_equal(listing->team, team) ||
           error_set(err, ERROR_FORBIDDEN, "template '%s' %s", listing->name,
                     *listing->team ? "belongs to another team" : "is built in");
}

bool listing_build(const struct listing *listing, struct catalogue_entry *entry, struct error *err)
{
    const char *tag = *listing->tag ? listing->tag : DEFAULT_TAG;
    *entry = (struct catalogue_entry){0};
    text_copy(entry->template_id, sizeof entry->template_id, listing->id);
    text_copy(entry->alias, sizeof entry->alias, listing->name);

    if (!*listing->team && text_equal(tag, DEFAULT_TAG)) {
        auto_message Cube__TemplateManifest *manifest = builtins_load(listing->name, NULL, err);
        if (!manifest)
            return false;
        text_copy(entry->build_id, sizeof entry->build_id, listing->name);
        entry->cpus = manifest->resources->cpus;
        entry->memory_mb = manifest->resources->memory_mb;
        entry->disk_mb = manifest->resources->disk_mb;
        return true;
    }

    auto_rows struct store_rows rows = store_read(
        SQL("SELECT id, backend, cpus, memory_mb, disk_mb FROM template_builds"
            " WHERE template = ?1 AND state = ?3 AND stored AND id ="
            " coalesce((SELECT build FROM template_tags WHERE template = ?1 AND tag = ?2), ?2)",
            listing->id, tag, CUBE__BUILD_STATE__BUILD_READY));
    if (!store_next(&rows))
        return store_done(&rows, err) &&
               error_set(err, ERROR_NOT_FOUND,
                         "template '%s' has no finished build with the tag '%s'", listing->name,
                         tag);
    text_copy(entry->build_id, sizeof entry->build_id, store_text(&rows, 0));
    text_copy(entry->backend, sizeof entry->backend, store_text(&rows, 1));
    entry->cpus = (uint32_t)store_int(&rows, 2);
    entry->memory_mb = (uint32_t)store_int(&rows, 3);
    entry->disk_mb = (uint32_t)store_int(&rows, 4);
    return true;
}

static bool describe_builtin(const struct listing *listing, Cube__TemplateRecord *record,
                             struct error *err)
{
    auto_message Cube__TemplateManifest *manifest = builtins_load(listing->name, NULL, err);
    if (!manifest)
        return false;
    Cube__TemplateBuild build = CUBE__TEMPLATE_BUILD__INIT;
    /* Clients parse a build's id as a UUID. */
    build.id = "00000000-0000-4000-8000-000000000000";
    build.state = CUBE__BUILD_STATE__BUILD_READY;
    build.resources = manifest->resources;
    build.created_at = build.finished_at = listing->created_at;
    array_append(record->builds, record->n_builds, message_copy(&build));
    return true;
}

static bool describe_builds(Cube__TemplateRecord *record, bool own, bool whole, struct error *err)
{
    auto_rows struct store_rows rows = store_read(SQL(
        "SELECT id, state, cpus, memory_mb, disk_mb, created_at, finished_at"
        " FROM template_builds WHERE template = ?1"
        " AND (?2 OR id IN (SELECT build FROM template_tags WHERE template = ?1))"
        " ORDER BY id IS (SELECT build FROM template_tags WHERE template = ?1 AND tag = ?3) DESC,"
        " created_at DESC LIMIT ?4",
        record->id, own, DEFAULT_TAG, whole ? -1 : 1));
    while (store_next(&rows)) {
        Cube__TemplateResources resources = CUBE__TEMPLATE_RESOURCES__INIT;
        resources.cpus = (uint32_t)store_int(&rows, 2);
        resources.memory_mb = (uint32_t)store_int(&rows, 3);
        resources.disk_mb = (uint32_t)store_int(&rows, 4);
        Cube__TemplateBuild build = CUBE__TEMPLATE_BUILD__INIT;
        build.id = (char *)store_text(&rows, 0);
        build.state = (Cube__BuildState)store_int(&rows, 1);
        build.resources = &resources;
        build.created_at = store_int(&rows, 5);
        build.finished_at = store_int(&rows, 6);
        array_append(record->builds, record->n_builds, message_copy(&build));
    }
    return store_done(&rows, err);
}

static bool describe_tags(Cube__TemplateRecord *record, struct error *err)
{
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT tag, build, created_at FROM template_tags WHERE template = ? ORDER BY tag",
            record->id));
    while (store_next(&rows)) {
        Cube__TemplateTag tag = CUBE__TEMPLATE_TAG__INIT;
        tag.name = (char *)store_text(&rows, 0);
        tag.build_id = (char *)store_text(&rows, 1);
        tag.created_at = store_int(&rows, 2);
        array_append(record->tags, record->n_tags, message_copy(&tag));
    }
    return store_done(&rows, err);
}

static bool describe_use(Cube__TemplateRecord *record, struct error *err)
{
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT build_count, spawn_count, spawned_at FROM templates WHERE id = ?", record->id));
    if (store_next(&rows)) {
        record->build_count = (uint32_t)store_int(&rows, 0);
        record->spawn_count = (uint64_t)store_int(&rows, 1);
        record->last_spawned_at = store_int(&rows, 2);
    }
    return store_done(&rows, err);
}

Cube__TemplateRecord *listing_describe(const struct listing *listing, const char *team, bool whole,
                                       struct error *err)
{
    /* Built on the heap piece by piece, as unpacking would, so that message_free can take it. */
    Cube__TemplateRecord head = CUBE__TEMPLATE_RECORD__INIT;
    head.id = (char *)listing->id;
    head.team = (char *)listing->team;
    head.name = (char *)listing->name;
    head.is_public = listing->is_public;
    head.created_at = listing->created_at;
    head.updated_at = listing->updated_at;
    auto_message Cube__TemplateRecord *record = message_copy(&head);

    bool own = text_equal(listing->team, team);
    bool described = !*listing->team ? describe_builtin(listing, record, err)
                                     : describe_builds(record, own, whole, err) &&
                                           (!whole || describe_tags(record, err)) &&
                                           (!own || describe_use(record, err));
    return described ? take_pointer(&record) : NULL;
}
