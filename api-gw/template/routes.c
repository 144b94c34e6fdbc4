#include "api-gw/template/routes.h"

#include "api-gw/checkpoint/routes.h"
#include "api-gw/frame/field.h"
#include "api-gw/frame/page.h"
#include "api-gw/template/view.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

enum {
    REFERENCE_MAX = 400,
    TAGS_MAX = 100, /* in one request */
};

static bool call(const struct api_request *request, const char *method, const char *name,
                 void *reply, struct error *err)
{
    Cube__TemplateRef ref = CUBE__TEMPLATE_REF__INIT;
    ref.team = (char *)request->team;
    ref.name = (char *)name;
    return api_call(&cube__templates__descriptor, method, &ref, reply, reply ? API_CALL_READ : NULL,
                    err);
}

static Cube__TemplateRecord *get_record(const struct api_request *request, struct error *err)
{
    Cube__TemplateRecord *record = NULL;
    call(request, "Get", api_param(request, "templateID"), &record, err);
    return record;
}

/* These lists are short and are fetched whole, so a page's token is just its place. */
static json_t *page_of(struct api_request *request, json_t *all, struct error *err)
{
    auto_json json_t *items = all;
    int64_t limit = PAGE_DEFAULT, start = 0;
    if (!api_query_int(request, "limit", 1, PAGE_MAX, &limit, err) ||
        !api_query_int(request, "nextToken", 0, INT32_MAX, &start, err))
        return NULL;
    size_t end = (size_t)(start + limit);
    json_t *page = json_array();
    for (size_t i = (size_t)start; i < MIN(end, json_array_size(items)); i++)
        json_array_append(page, json_array_get(items, i));
    if (end < json_array_size(items)) {
        auto_free char *token = xasprintf("%zu", end);
        api_reply_header(request, "X-Next-Token", token);
    }
    return page;
}

static json_t *all_templates(const struct api_request *request, bool builtin_only,
                             struct error *err)
{
    const char *team = api_query(request, "teamID");
    if (team && !text_equal(team, request->team)) {
        error_format(err, ERROR_NOT_FOUND, "teamID: the key has no such team");
        return NULL;
    }
    auto_message Cube__TemplateList *list = NULL;
    if (!call(request, "List", "", &list, err))
        return NULL;
    json_t *items = json_array();
    for (size_t i = 0; i < list->n_templates; i++)
        if (!builtin_only || !*list->templates[i]->team)
            json_array_append_new(items, template_view(list->templates[i]));
    return items;
}

static bool list(struct api_request *request, struct error *err)
{
    json_t *items = all_templates(request, false, err);
    return items && api_reply(request, 200, items);
}

static bool list_paged(struct api_request *request, struct error *err)
{
    json_t *items = all_templates(request, false, err);
    return items && (items = page_of(request, items, err)) && api_reply(request, 200, items);
}

static bool list_builtins(struct api_request *request, struct error *err)
{
    json_t *items = all_templates(request, true, err);
    return items && api_reply(request, 200, items);
}

/* Whether a comma-separated filter has the word. An absent filter has every word. */
static bool filter_has(const char *filter, const char *word)
{
    auto_free char *list = xasprintf(",%s,", filter ? filter : word);
    auto_free char *item = xasprintf(",%s,", word);
    return strstr(list, item);
}

static int compare_newest(const void *a, const void *b)
{
    const Cube__TemplateBuild *const *first = a, *const *second = b;
    return ((*first)->created_at < (*second)->created_at) -
           ((*first)->created_at > (*second)->created_at);
}

static json_t *builds_page(struct api_request *request, const Cube__TemplateRecord *record,
                           struct error *err)
{
    const char *tags = api_query(request, "tags");
    auto_free const Cube__TemplateBuild **builds = xcalloc(record->n_builds + 1, sizeof *builds);
    for (size_t i = 0; i < record->n_builds; i++)
        builds[i] = record->builds[i];
    qsort(builds, record->n_builds, sizeof *builds, compare_newest);
    json_t *items = json_array();
    for (size_t i = 0; i < record->n_builds; i++) {
        const Cube__TemplateBuild *build = builds[i];
        bool tagged = !tags;
        for (size_t j = 0; j < record->n_tags && !tagged; j++)
            tagged = text_equal(record->tags[j]->build_id, build->id) &&
                     filter_has(tags, record->tags[j]->name);
        if (tagged && filter_has(api_query(request, "statuses"), template_view_state(build->state)))
            json_array_append_new(items, template_view_build(record, build));
    }
    return page_of(request, items, err);
}

static bool get_with_builds(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = get_record(request, err);
    json_t *builds = record ? builds_page(request, record, err) : NULL;
    if (!builds)
        return false;
    json_t *object = template_view(record);
    json_object_set_new(object, "builds", builds);
    return api_reply(request, 200, object);
}

static bool get(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = get_record(request, err);
    if (!record)
        return false;
    bool has_default = !*record->team;
    for (size_t i = 0; i < record->n_tags; i++)
        has_default |= text_equal(record->tags[i]->name, "default");
    json_t *object = template_view(record);
    if (has_default && record->n_builds > 0)
        json_object_set_new(object, "defaultBuild", template_view_build(record, record->builds[0]));
    return api_reply(request, 200, object);
}

static bool list_builds(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = get_record(request, err);
    json_t *builds = record ? builds_page(request, record, err) : NULL;
    return builds && api_reply(request, 200, builds);
}

static bool find_alias(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = NULL;
    return call(request, "Get", api_param(request, "alias"), &record, err) &&
           api_reply(request, 200,
                     json_pack("{ss sb}", "templateID", record->id, "public", record->is_public));
}

static bool publish(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {{"public", FIELD_BOOL, .required = true}};
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__TemplateChange change = CUBE__TEMPLATE_CHANGE__INIT;
    change.team = (char *)request->team;
    change.name = (char *)api_param(request, "templateID");
    change.is_public = field_bool(request->body, "public", false);
    auto_message Cube__TemplateRecord *record = NULL;
    return api_call(&cube__templates__descriptor, "Publish", &change, &record, NULL, err) &&
           api_reply(request, 200, json_pack("{so}", "names", template_view_names(record)));
}

static bool delete_template(struct api_request *request, struct error *err)
{
    const char *name = api_param(request, "templateID");
    if (call(request, "Delete", name, NULL, err))
        return api_reply(request, 204, NULL);
    return err->code == ERROR_NOT_FOUND && checkpoint_delete_named(request, name, err);
}

static bool list_tags(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = get_record(request, err);
    if (!record)
        return false;
    json_t *items = json_array();
    for (size_t i = 0; i < record->n_tags; i++) {
        const Cube__TemplateTag *tag = record->tags[i];
        json_array_append_new(items,
                              json_pack("{ss ss so}", "tag", tag->name, "buildID", tag->build_id,
                                        "createdAt", field_from_time(tag->created_at)));
    }
    return api_reply(request, 200, items);
}

/* `subject` is the field that names the template. */
static bool change_tags(const struct api_request *request, const char *method, const char *subject,
                        void *reply, struct error *err)
{
    const struct field fields[] = {
        {subject, FIELD_TEXT, 1, REFERENCE_MAX, true},
        {"tags", FIELD_TEXT_LIST, 0, TAGS_MAX, true},
    };
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    Cube__TemplateChange change = CUBE__TEMPLATE_CHANGE__INIT;
    auto_free char **tags = field_to_texts(json_object_get(request->body, "tags"), &change.n_tags);
    change.team = (char *)request->team;
    change.name = (char *)json_get_text(request->body, subject);
    change.tags = tags;
    return api_call(&cube__templates__descriptor, method, &change, reply, NULL, err);
}

static bool assign_tags(struct api_request *request, struct error *err)
{
    auto_message Cube__TemplateRecord *record = NULL;
    return change_tags(request, "AssignTags", "target", &record, err) &&
           api_reply(request, 201,
                     json_pack("{ss sO}", "buildID", record->builds[0]->id, "tags",
                               json_object_get(request->body, "tags")));
}

static bool remove_tags(struct api_request *request, struct error *err)
{
    return change_tags(request, "RemoveTags", "name", NULL, err) && api_reply(request, 204, NULL);
}

void template_routes_add(void)
{
    static const struct api_route routes[] = {
        {"GET", "/templates", API_READ, API_LIST, list},
        {"GET", "/v2/templates", API_READ, API_LIST, list_paged},
        {"GET", "/default-templates", API_READ, API_NO_BODY, list_builtins},
        {"GET", "/templates/{templateID}", API_READ, API_NO_BODY, get_with_builds},
        {"GET", "/v2/templates/{templateID}", API_READ, API_NO_BODY, get},
        {"GET", "/templates/{templateID}/builds", API_READ, API_NO_BODY, list_builds},
        {"GET", "/templates/aliases/{alias}", API_READ, API_NO_BODY, find_alias},
        {"PATCH", "/templates/{templateID}", API_WRITE, API_JSON, publish},
        {"PATCH", "/v2/templates/{templateID}", API_WRITE, API_JSON, publish},
        {"DELETE", "/templates/{templateID}", API_WRITE, API_NO_BODY, delete_template},
        {"GET", "/templates/{templateID}/tags", API_READ, API_NO_BODY, list_tags},
        {"POST", "/templates/tags", API_WRITE, API_JSON, assign_tags},
        {"DELETE", "/templates/tags", API_WRITE, API_JSON, remove_tags},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
