#include "scheduler/template/catalogue.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/loop/task.h"
#include "scheduler/store/store.h"
#include "scheduler/template/builds.h"
#include "scheduler/template/builtins.h"
#include "scheduler/template/listing.h"
#include "scheduler/template/retention.h"
#include "scheduler/template/upload.h"

enum {
    USE_FLUSH_MS = 1000,
};

/* Uses by template id. They are stored a moment later, so that a create waits for no more disk. */
static struct table uses;

static void flush_uses(void *unused)
{
    (void)unused;
    task_sleep(USE_FLUSH_MS);
    struct table batch = uses;
    uses = (struct table){0};
    for (size_t i = 0; i < batch.bucket_count; i++) {
        for (const struct table_entry *use = batch.buckets[i]; use; use = use->next) {
            struct error err;
            if (!store_write(SQL("UPDATE templates SET spawn_count = spawn_count + ?,"
                                 " spawned_at = ? WHERE id = ?",
                                 *(int64_t *)use->value, clock_wall_ms(), use->key),
                             NULL, &err))
                log_warn("count the uses of template %s: %s", use->key, err.message);
        }
    }
    table_clear(&batch, free);
}

static void count_use(const char *id)
{
    if (uses.count == 0)
        task_start(flush_uses, NULL);
    int64_t *count = table_get(&uses, id);
    if (!count)
        table_put(&uses, id, count = xnew(int64_t));
    ++*count;
}

bool catalogue_resolve(const char *team, const char *reference, struct catalogue_entry *entry,
                       struct error *err)
{
    struct listing listing;
    if (!listing_find(team, reference, &listing, err) || !listing_build(&listing, entry, err))
        return false;
    if (*listing.team)
        count_use(listing.id);
    return true;
}

bool catalogue_has_name(const char *team, const char *name)
{
    struct listing listing;
    return listing_find(team, name, &listing, NULL);
}

static bool find_untagged(const char *team, const char *name, struct listing *listing,
                          struct error *err)
{
    if (!listing_find_own(team, name, listing, err))
        return false;
    return !*listing->tag ||
           error_set(err, ERROR_INVALID, "'%s' has a tag: name the template alone", name);
}

static bool reply_with(struct rpc_call *call, const struct listing *listing, const char *team,
                       struct error *err)
{
    auto_message Cube__TemplateRecord *record = listing_describe(listing, team, true, err);
    return record && rpc_reply(call, record);
}

static bool handle_get(struct rpc_call *call, const void *message, void *context, struct error *err)
{
    (void)context;
    const Cube__TemplateRef *request = message;
    struct listing listing;
    struct catalogue_entry entry;
    return listing_find(request->team, request->name, &listing, err) &&
           (!*listing.tag || listing_build(&listing, &entry, err)) &&
           reply_with(call, &listing, request->team, err);
}

struct names {
    char **items;
    size_t count;
};

static void add_name(const char *name, void *context)
{
    struct names *names = context;
    array_append(names->items, names->count, xstrdup(name));
}

static bool handle_list(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const Cube__TemplateRef *request = message;
    struct names names = {0};
    struct store_rows rows = store_read(
        SQL("SELECT name FROM templates WHERE team = ? ORDER BY created_at, id", request->team));
    while (store_next(&rows))
        add_name(store_text(&rows, 0), &names);
    bool listed = store_done(&rows, err);
    builtins_each(add_name, &names);

    Cube__TemplateList empty = CUBE__TEMPLATE_LIST__INIT;
    auto_message Cube__TemplateList *list = message_copy(&empty);
    for (size_t i = 0; i < names.count; i++) {
        struct listing listing;
        Cube__TemplateRecord *record = NULL;
        listed = listed && listing_find(request->team, names.items[i], &listing, err) &&
                 (record = listing_describe(&listing, request->team, false, err));
        if (listed)
            array_append(list->templates, list->n_templates, record);
        free(names.items[i]);
    }
    free(names.items);
    return listed && rpc_reply(call, list);
}

static bool handle_publish(struct rpc_call *call, const void *message, void *context,
                           struct error *err)
{
    (void)context;
    const Cube__TemplateChange *request = message;
    struct listing listing;
    if (!find_untagged(request->team, request->name, &listing, err) ||
        !store_write(SQL("UPDATE templates SET public = ?, updated_at = ? WHERE id = ?",
                         request->is_public, clock_wall_ms(), listing.id),
                     NULL, err))
        return false;
    listing.is_public = request->is_public;
    return reply_with(call, &listing, request->team, err);
}

static bool handle_assign_tags(struct rpc_call *call, const void *message, void *context,
                               struct error *err)
{
    (void)context;
    const Cube__TemplateChange *request = message;
    struct listing listing;
    struct catalogue_entry entry;
    if (!listing_find_own(request->team, request->name, &listing, err) ||
        !listing_build(&listing, &entry, err))
        return false;
    auto_free char *tags = builds_tag_list(listing.id, request->tags, request->n_tags, err);
    int64_t changed;
    /* The build may have been let go by the time that this is written. */
    if (!tags ||
        !store_write(SQL("INSERT OR REPLACE INTO template_tags"
                         " SELECT template, value, b.id, ? FROM template_builds b, json_each(?)"
                         " WHERE b.id = ? AND stored",
                         clock_wall_ms(), tags, entry.build_id),
                     &changed, err))
        return false;
    if (changed == 0)
        return error_set(err, ERROR_NOT_FOUND, "the build of '%s' is gone", request->name);
    retention_run();

    Cube__TemplateBuild build = CUBE__TEMPLATE_BUILD__INIT, *builds[] = {&build};
    build.id = entry.build_id;
    Cube__TemplateRecord record = CUBE__TEMPLATE_RECORD__INIT;
    record.builds = builds;
    record.n_builds = 1;
    return rpc_reply(call, &record);
}

static bool handle_remove_tags(struct rpc_call *call, const void *message, void *context,
                               struct error *err)
{
    (void)call, (void)context;
    const Cube__TemplateChange *request = message;
    struct listing listing;
    if (!find_untagged(request->team, request->name, &listing, err))
        return false;
    for (size_t i = 0; i < request->n_tags; i++)
        if (text_equal(request->tags[i], DEFAULT_TAG))
            return error_set(err, ERROR_INVALID, "the tag '" DEFAULT_TAG "' cannot be removed");
    auto_free char *tags = builds_tag_list(NULL, request->tags, request->n_tags, err);
    if (!tags || !store_write(SQL("DELETE FROM template_tags WHERE template = ?"
                                  " AND tag IN (SELECT value FROM json_each(?))",
                                  listing.id, tags),
                              NULL, err))
        return false;
    retention_run();
    return true;
}

static bool handle_delete(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)call, (void)context;
    const Cube__TemplateRef *request = message;
    struct listing listing;
    if (!find_untagged(request->team, request->name, &listing, err))
        return false;
    const struct store_statement *removals[] = {
        SQL("DELETE FROM template_tags WHERE template = ?", listing.id),
        SQL("DELETE FROM template_builds WHERE template = ?", listing.id),
        SQL("DELETE FROM templates WHERE id = ?", listing.id),
    };
    if (!store_write_all(removals, ARRAY_SIZE(removals), NULL, err))
        return false;
    retention_run();
    return true;
}

static const struct rpc_method methods[] = {
    {"Get", handle_get},
    {"List", handle_list},
    {"Publish", handle_publish},
    {"AssignTags", handle_assign_tags},
    {"RemoveTags", handle_remove_tags},
    {"Delete", handle_delete},
};

bool catalogue_start(struct rpc_server *server, struct error *err)
{
    if (!listing_migrate(err) || !builds_start(server, err))
        return false;
    rpc_server_add(server, &cube__templates__descriptor, methods, ARRAY_SIZE(methods), NULL);
    upload_start(server);
    retention_start();
    return true;
}
