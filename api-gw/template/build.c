#include "api-gw/frame/field.h"
#include "api-gw/frame/route.h"
#include "api-gw/template/recipe.h"
#include "api-gw/template/routes.h"
#include "api-gw/template/view.h"
#include "common/base/alloc.h"
#include "common/base/isolation.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/template/builtin.h"

#define UPLOAD_PATH "/template-uploads"

enum {
    DEFAULT_MEMORY_MB = 1024, /* E2B's */
    MEMORY_MIN_MB = 128,
    TAGS_MAX = 100,
    LOG_PAGE = 100,
    LOG_PAGE_MAX = 10000,
    WAIT_MAX_MS = 20000,
    UPLOAD_CHUNK = 1 << 20,
};

static bool request_build(struct api_request *request, struct error *err)
{
    static const struct field fields[] = {
        {"name", FIELD_TEXT, 1, 400, false},
        {"alias", FIELD_TEXT, 1, 400, false},
        {"tags", FIELD_TEXT_LIST, .max = TAGS_MAX},
        {"teamID", FIELD_TEXT, .max = 128},
        {"cpuCount", FIELD_INT, 1, INT32_MAX, false},
        {"memoryMB", FIELD_INT, MEMORY_MIN_MB, INT32_MAX, false},
        {"minFreeDiskMb", FIELD_INT, 0, INT32_MAX, false},
        {"backend", FIELD_TEXT, .max = 32},
        {"maxCpuCount", FIELD_REFUSED, .required = false},
        {"maxMemoryMB", FIELD_REFUSED, .required = false},
    };
    json_t *body = request->body;
    if (!fields_check(body, "", fields, ARRAY_SIZE(fields), err) ||
        !isolation_check("backend", json_get_text(body, "backend"), err))
        return false;
    if (*json_get_text(body, "teamID") && !text_equal(json_get_text(body, "teamID"), request->team))
        return error_set(err, ERROR_NOT_FOUND, "teamID: the key has no such team");

    auto_free char *name =
        xstrdup(json_get_text(body, json_object_get(body, "name") ? "name" : "alias"));
    auto_json json_t *tags = json_array();
    char *colon = strchr(name, ':');
    if (colon) {
        *colon = '\0';
        json_array_append_new(tags, json_string(colon + 1));
    }
    json_array_extend(tags, json_object_get(body, "tags"));

    Cube__TemplateResources size = CUBE__TEMPLATE_RESOURCES__INIT;
    size.cpus = (uint32_t)field_int(body, "cpuCount", TEMPLATE_DEFAULT_CPUS);
    size.memory_mb = (uint32_t)field_int(body, "memoryMB", DEFAULT_MEMORY_MB);
    /* The template's files are not on a sandbox's disk, so all of that is free. */
    size.disk_mb = (uint32_t)MAX(field_int(body, "minFreeDiskMb", 0), TEMPLATE_DEFAULT_DISK_MB);
    Cube__TemplateBuildRequest message = CUBE__TEMPLATE_BUILD_REQUEST__INIT;
    auto_free char **tag_list = field_to_texts(tags, &message.n_tags);
    message.team = (char *)request->team;
    message.name = name;
    message.tags = tag_list;
    message.resources = &size;
    message.backend = (char *)json_get_text(body, "backend");
    auto_message Cube__TemplateRecord *record = NULL;
    if (!api_call(&cube__templates__descriptor, "RequestBuild", &message, &record, NULL, err))
        return false;

    if (json_array_size(tags) == 0)
        json_array_append_new(tags, json_string("default"));
    return api_reply(request, 202,
                     json_pack("{ss ss sb so s[s] sO}", "templateID", record->id, "buildID",
                               record->builds[0]->id, "public", record->is_public, "names",
                               template_view_names(record), "aliases", record->name, "tags", tags));
}

static bool start_build(struct api_request *request, struct error *err)
{
    auto_message Cube__BuildRecipe *recipe = recipe_from_json(request->body, err);
    Cube__TemplateBuildStart message = CUBE__TEMPLATE_BUILD_START__INIT;
    message.team = (char *)request->team;
    message.name = (char *)api_param(request, "templateID");
    message.build_id = (char *)api_param(request, "buildID");
    message.recipe = recipe;
    return recipe &&
           api_call(&cube__templates__descriptor, "StartBuild", &message, NULL, API_CALL_SLOW,
                    err) &&
           api_reply(request, 202, NULL);
}

static Cube__TemplateBuildQuery query_of(const struct api_request *request)
{
    Cube__TemplateBuildQuery query = CUBE__TEMPLATE_BUILD_QUERY__INIT;
    query.team = (char *)request->team;
    query.name = (char *)api_param(request, "templateID");
    query.build_id = (char *)api_param(request, "buildID");
    query.limit = UINT32_MAX;
    return query;
}

static bool cancel_build(struct api_request *request, struct error *err)
{
    Cube__TemplateBuildQuery query = query_of(request);
    return api_call(&cube__templates__descriptor, "CancelBuild", &query, NULL, NULL, err) &&
           api_reply(request, 204, NULL);
}

/* -1 for a name that is no level. */
static int rank_of(const char *level)
{
    static const char *const levels[] = {"debug", "info", "warn", "error"};
    int rank = ARRAY_SIZE(levels) - 1;
    while (rank >= 0 && !text_equal(levels[rank], level ? level : "debug"))
        rank--;
    return rank;
}

/* Which entries of a log a client wants. */
struct selection {
    int least_rank;
    int64_t skip, limit, from_ms, to_ms;
    bool backward;
};

static bool read_selection(const struct api_request *request, struct selection *selection,
                           struct error *err)
{
    *selection = (struct selection){rank_of(api_query(request, "level")), .limit = LOG_PAGE,
                                    .to_ms = INT64_MAX};
    return (selection->least_rank >= 0 || error_set(err, ERROR_INVALID, "level: no such level")) &&
           api_query_int(request, "limit", 0, LOG_PAGE_MAX, &selection->limit, err);
}

static json_t *select_entries(const Cube__BuildProgress *progress, struct selection selection)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < progress->n_log && (int64_t)json_array_size(entries) < selection.limit;
         i++) {
        const Cube__BuildLogEntry *entry =
            progress->log[selection.backward ? progress->n_log - 1 - i : i];
        if (rank_of(entry->level) >= selection.least_rank && entry->time_ms >= selection.from_ms &&
            entry->time_ms <= selection.to_ms && selection.skip-- <= 0)
            json_array_append_new(entries, template_view_log_entry(entry));
    }
    return entries;
}

static Cube__BuildProgress *get_progress(const Cube__TemplateBuildQuery *query, struct error *err)
{
    static const struct rpc_options patient = {.read_only = true, .timeout_ms = 3 * WAIT_MAX_MS};
    Cube__BuildProgress *progress = NULL;
    api_call(&cube__templates__descriptor, "BuildStatus", query, &progress, &patient, err);
    return progress;
}

static bool build_status(struct api_request *request, struct error *err)
{
    struct selection selection;
    int64_t wait_ms = 0;
    if (!read_selection(request, &selection, err) ||
        !api_query_int(request, "logsOffset", 0, INT32_MAX, &selection.skip, err) ||
        !api_query_int(request, "waitMs", 0, WAIT_MAX_MS, &wait_ms, err))
        return false;
    Cube__TemplateBuildQuery query = query_of(request);
    query.wait_ms = (uint32_t)wait_ms;
    /* If no entry is filtered out, only the page itself need be fetched. */
    if (selection.least_rank <= rank_of("info")) {
        query.offset = (uint32_t)selection.skip;
        query.limit = (uint32_t)selection.limit;
        selection.skip = 0;
    }
    auto_message Cube__BuildProgress *progress = get_progress(&query, err);
    if (!progress)
        return false;

    json_t *reason = !*progress->reason
                         ? NULL
                         : json_pack("{so ss*}", "message", json_text(progress->reason), "step",
                                     *progress->step ? progress->step : NULL);
    return api_reply(request, 200,
                     json_pack("{ss ss ss s[] so so*}", "templateID", query.name, "buildID",
                               query.build_id, "status", template_view_state(progress->state),
                               "logs", "logEntries", select_entries(progress, selection), "reason",
                               reason));
}

static bool build_logs(struct api_request *request, struct error *err)
{
    struct selection selection;
    if (!read_selection(request, &selection, err))
        return false;
    const char *direction = api_query(request, "direction");
    selection.backward = direction && text_equal(direction, "backward");
    if (direction && !selection.backward && !text_equal(direction, "forward"))
        return error_set(err, ERROR_INVALID, "direction: give forward or backward");
    if (!api_query_int(request, "cursor", 0, INT64_MAX,
                       selection.backward ? &selection.to_ms : &selection.from_ms, err))
        return false;
    Cube__TemplateBuildQuery query = query_of(request);
    auto_message Cube__BuildProgress *progress = get_progress(&query, err);
    return progress &&
           api_reply(request, 200, json_pack("{so}", "logs", select_entries(progress, selection)));
}

static bool find_upload(struct api_request *request, struct error *err)
{
    Cube__TemplateUploadQuery query = CUBE__TEMPLATE_UPLOAD_QUERY__INIT;
    query.team = (char *)request->team;
    query.name = (char *)api_param(request, "templateID");
    query.hash = (char *)api_param(request, "hash");
    auto_message Cube__TemplateUploadTicket *ticket = NULL;
    if (!api_call(&cube__templates__descriptor, "FindUpload", &query, &ticket, API_CALL_READ, err))
        return false;

    const struct http_request *http = http_request(request->http);
    const char *forwarded = api_header(request, "X-Forwarded-Proto");
    bool secure = http->secure || (forwarded && text_equal(forwarded, "https"));
    auto_free char *url = xasprintf("%s://%s" UPLOAD_PATH "?token=%s", secure ? "https" : "http",
                                    http->host, ticket->token);
    return api_reply(request, 201,
                     json_pack("{sb so}", "present", ticket->present, "url", json_text(url)));
}

static bool send_chunk(Cube__TemplateUploadChunk *chunk, struct error *err)
{
    bool sent = api_call(&cube__templates__descriptor, "Upload", chunk, NULL, NULL, err);
    chunk->offset += chunk->data.len;
    chunk->data.len = 0;
    return sent;
}

static bool pass_body(struct api_request *request, Cube__TemplateUploadChunk *chunk,
                      struct error *err)
{
    auto_free uint8_t *buffer = xmalloc(UPLOAD_CHUNK);
    while (!chunk->last) {
        ssize_t size =
            http_read(request->http, buffer + chunk->data.len, UPLOAD_CHUNK - chunk->data.len, err);
        if (size < 0)
            return false;
        chunk->data = (ProtobufCBinaryData){chunk->data.len + (size_t)size, buffer};
        chunk->last = size == 0;
        if ((chunk->last || chunk->data.len == UPLOAD_CHUNK) && !send_chunk(chunk, err))
            return false;
    }
    return true;
}

static bool upload(struct api_request *request, struct error *err)
{
    char attempt[21];
    random_id(attempt, sizeof attempt);
    Cube__TemplateUploadChunk chunk = CUBE__TEMPLATE_UPLOAD_CHUNK__INIT;
    chunk.token = (char *)api_query(request, "token");
    chunk.attempt = attempt;
    /* An empty chunk first, so that a bad token costs no buffer. */
    if (!send_chunk(&chunk, err))
        return false;
    if (pass_body(request, &chunk, err))
        return api_reply(request, 200, NULL);
    chunk.data = (ProtobufCBinaryData){0};
    chunk.abort = true;
    send_chunk(&chunk, NULL);
    return false;
}

void template_build_routes_add(void)
{
    static const struct api_route routes[] = {
        {"POST", "/v3/templates", API_WRITE, API_JSON, request_build},
        {"GET", "/templates/{templateID}/files/{hash}", API_WRITE, API_NO_BODY, find_upload},
        {"PUT", "/template-uploads", API_PUBLIC, API_STREAM, upload},
        {"POST", "/v2/templates/{templateID}/builds/{buildID}", API_WRITE, API_JSON, start_build},
        {"DELETE", "/v2/templates/{templateID}/builds/{buildID}", API_WRITE, API_NO_BODY,
         cancel_build},
        {"GET", "/templates/{templateID}/builds/{buildID}/status", API_READ, API_NO_BODY,
         build_status},
        {"GET", "/templates/{templateID}/builds/{buildID}/logs", API_READ, API_NO_BODY, build_logs},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
