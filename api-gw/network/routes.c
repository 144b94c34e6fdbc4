#include "api-gw/network/routes.h"

#include "api-gw/frame/field.h"
#include "api-gw/frame/route.h"
#include "api-gw/network/policy.h"
#include "common/base/text.h"
#include "common/net/record.h"

enum {
    LOG_DEFAULT = 1000,
    LOG_MAX = 10000,
};

static bool update(struct api_request *request, struct error *err)
{
    json_t *internet = json_object_get(request->body, "allow_internet_access");
    if (internet && !json_is_boolean(internet) && !json_is_null(internet))
        return error_set(err, ERROR_INVALID, "allow_internet_access must be true or false");
    bool open = !json_is_false(internet);
    json_object_del(request->body, "allow_internet_access");
    auto_message Cube__NetworkPolicy *policy = network_policy_parse(request->body, open, err);
    Cube__NetworkUpdate message = CUBE__NETWORK_UPDATE__INIT;
    message.team = (char *)request->team;
    message.sandbox_id = (char *)api_param(request, "sandboxID");
    message.policy = policy;
    return policy && api_call(&cube__network__descriptor, "Update", &message, NULL, NULL, err) &&
           api_reply(request, 204, NULL);
}

static bool read_log(struct api_request *request, struct error *err)
{
    int64_t limit = LOG_DEFAULT;
    if (!api_query_int(request, "limit", 1, LOG_MAX, &limit, err))
        return false;
    Cube__NetworkLogRequest message = CUBE__NETWORK_LOG_REQUEST__INIT;
    message.team = (char *)request->team;
    message.sandbox_id = (char *)api_param(request, "sandboxID");
    message.limit = (uint32_t)limit;
    auto_message Cube__NetworkLog *log = NULL;
    if (!api_call(&cube__network__descriptor, "Log", &message, &log, API_CALL_READ, err))
        return false;
    json_t *rows = json_array();
    for (size_t i = 0; i < log->n_records; i++)
        json_array_append_new(rows, network_record_to_json(log->records[i]));
    return api_reply(request, 200, rows);
}

static bool explain(struct api_request *request, struct error *err)
{
    int64_t port = 443;
    if (!api_query_int(request, "port", 1, UINT16_MAX, &port, err))
        return false;
    Cube__NetworkExplainRequest message = CUBE__NETWORK_EXPLAIN_REQUEST__INIT;
    message.team = (char *)request->team;
    message.sandbox_id = (char *)api_param(request, "sandboxID");
    message.host = (char *)api_query(request, "host");
    message.port = (uint32_t)port;
    if (text_empty(message.host))
        return error_set(err, ERROR_INVALID, "host is required");
    auto_message Cube__NetworkExplanation *answer = NULL;
    return api_call(&cube__network__descriptor, "Explain", &message, &answer, API_CALL_READ, err) &&
           api_reply(request, 200,
                     json_pack("{sb so ss* ss* so so}", "allowed", answer->allowed, "rule",
                               json_text(answer->rule), "address",
                               *answer->address ? answer->address : NULL, "via",
                               *answer->via ? answer->via : NULL, "headers",
                               field_from_texts(answer->headers, answer->n_headers), "secrets",
                               field_from_texts(answer->secrets, answer->n_secrets)));
}

void network_routes_add(void)
{
    static const struct api_route routes[] = {
        {"PUT", "/sandboxes/{sandboxID}/network", API_WRITE, API_JSON, update},
        {"GET", "/sandboxes/{sandboxID}/network/log", API_READ, API_LIST, read_log},
        {"GET", "/sandboxes/{sandboxID}/network/explain", API_READ, API_NO_BODY, explain},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}
