#include "api-gw/template/view.h"

#include "api-gw/frame/field.h"
#include "common/base/text.h"
#include "common/channel/channel.h"

const char *template_view_state(Cube__BuildState state)
{
    static const char *const names[] = {
        [CUBE__BUILD_STATE__BUILD_WAITING] = "waiting",
        [CUBE__BUILD_STATE__BUILD_RUNNING] = "building",
        [CUBE__BUILD_STATE__BUILD_READY] = "ready",
        [CUBE__BUILD_STATE__BUILD_FAILED] = "error",
    };
    return (size_t)state < ARRAY_SIZE(names) ? names[state] : "error";
}

json_t *template_view_names(const Cube__TemplateRecord *record)
{
    return json_pack("[s++]", record->team, *record->team ? "/" : "", record->name);
}

static void add_size(json_t *object, const Cube__TemplateBuild *build)
{
    Cube__TemplateResources size = CUBE__TEMPLATE_RESOURCES__INIT;
    if (build && build->resources)
        size = *build->resources;
    json_object_update_new(object,
                           json_pack("{ss si si si ss}", "buildID", build ? build->id : "",
                                     "cpuCount", size.cpus, "memoryMB", size.memory_mb,
                                     "diskSizeMB", size.disk_mb, "envdVersion", ENVD_VERSION));
}

json_t *template_view(const Cube__TemplateRecord *record)
{
    const Cube__TemplateBuild *build = record->n_builds ? record->builds[0] : NULL;
    json_t *object =
        json_pack("{ss so s[s] sb sb so so sn so sI si ss}", "templateID", record->id, "names",
                  template_view_names(record), "aliases", record->name, "public", record->is_public,
                  "isDefault", !*record->team, "createdAt", field_from_time(record->created_at),
                  "updatedAt", field_from_time(record->updated_at), "createdBy", "lastSpawnedAt",
                  record->last_spawned_at ? field_from_time(record->last_spawned_at) : json_null(),
                  "spawnCount", (json_int_t)record->spawn_count, "buildCount", record->build_count,
                  "buildStatus",
                  template_view_state(build ? build->state : CUBE__BUILD_STATE__BUILD_WAITING));
    add_size(object, build);
    return object;
}

json_t *template_view_build(const Cube__TemplateRecord *record, const Cube__TemplateBuild *build)
{
    json_t *tags = json_array();
    for (size_t i = 0; i < record->n_tags; i++)
        if (text_equal(record->tags[i]->build_id, build->id))
            json_array_append_new(tags, json_string(record->tags[i]->name));
    json_t *object =
        json_pack("{ss so so so* so}", "status", template_view_state(build->state), "createdAt",
                  field_from_time(build->created_at), "updatedAt",
                  field_from_time(MAX(build->created_at, build->finished_at)), "finishedAt",
                  build->finished_at ? field_from_time(build->finished_at) : NULL, "tags", tags);
    add_size(object, build);
    return object;
}

json_t *template_view_log_entry(const Cube__BuildLogEntry *entry)
{
    return json_pack("{so ss ss so}", "timestamp", field_from_time(entry->time_ms), "level",
                     entry->level, "step", entry->step, "message", json_text(entry->message));
}
