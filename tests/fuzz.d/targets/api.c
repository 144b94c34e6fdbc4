/* The API's bodies that have a grammar of their own. A refusal is the client's fault and gives a
 * cause; what is accepted can be sent on to the scheduler. */
#include "api-gw/network/policy.h"
#include "api-gw/sandbox/create.h"
#include "api-gw/template/recipe.h"
#include "tests/fuzz.d/targets/http.h"

typedef void *body_parser(json_t *body, struct error *err);

static bool run_body(body_parser *parse, struct input input)
{
    auto_json json_t *body = json_loadb((const char *)input.data, input.size, 0, NULL);
    if (!json_is_object(body))
        return false;
    struct error err = {0};
    auto_message void *message = parse(body, &err);
    if (!message) {
        require(*err.message &&
                (error_http_status(err.code) < 500 || err.code == ERROR_UNSUPPORTED));
        return false;
    }
    auto_message void *copy = message_copy(message);
    require(copy);
    return true;
}

static void *parse_create(json_t *body, struct error *err)
{
    return create_parse(body, "team", 15, err);
}

static void *parse_policy(json_t *body, struct error *err)
{
    Cube__NetworkPolicy *policy = network_policy_parse(body, true, err);
    auto_json json_t *shown = json_object();
    network_policy_show(policy, shown);
    return policy;
}

static void *parse_recipe(json_t *body, struct error *err)
{
    return recipe_from_json(body, err);
}

static const char *header_of(const struct api_request *request, const char *name)
{
    return http_header(request->http, name);
}
REPLACE(api_header, header_of);

static bool note_guard(struct http_exchange *exchange, void *notes, struct error *err)
{
    auto_json json_t *body = json_object();
    struct repeat_guard guard;
    if (!repeat_guard_read(&(struct api_request){.http = exchange, .body = body}, &guard, err))
        return false;
    require(*guard.key && !strpbrk(guard.key, " \t"));
    return evbuffer_add_printf(notes, "%s", guard.key) > 0;
}

/* The end of a request's head may follow the body, after a NUL. */
static bool run_create(struct input input)
{
    bool accepted = run_body(parse_create, input_until(&input, '\0'));
    if (!accepted || input.size == 0)
        return accepted;
    struct evbuffer *notes = evbuffer_new();
    accepted = post_to(note_guard, input, input_literal(""), SIZE_MAX, notes);
    evbuffer_free(notes);
    return accepted;
}

static bool run_policy(struct input input)
{
    return run_body(parse_policy, input);
}

static bool run_recipe(struct input input)
{
    return run_body(parse_recipe, input);
}

static void seed_body(const char *text)
{
    seed_add_json(text);
    seed_end(true);
}

static void seed_create(void)
{
    seed_good("{\"templateID\":\"a\"}\0 HTTP/1.1");
    seed_good("{\"templateID\":\"a\"}\0 HTTP/1.1\r\nIdempotency-Key: k");
    seed_body("{'templateID':'base','timeout':7,'cpuCount':2,'memoryMB':256,'metadata':{'a':'1'},"
              "'envVars':{'B':'2'},'autoPause':true,'autoResume':{'enabled':true},"
              "'pausedRetentionSeconds':60,'iam':null,'network':{'allowPublicTraffic':false,"
              "'maskRequestHost':'h:${PORT}','httpsPorts':[8443]}}");
    seed_body("{'templateID':'base','volumeMounts':[{'name':'v','path':'/v'}],"
              "'cpuFeatures':['avx2'],'autoPause':true,'autoPauseMemory':false}");
}

static void seed_policy(void)
{
    seed_body("{'allowOut':['*.web.test','203.0.113.0/24','web.test'],'denyOut':['0.0.0.0/0'],"
              "'rules':{'web.test':[{'transform':{'headers':{'A':'${e2b.secrets.a}'}}}]}}");
    seed_body("{'egressProxy':{'address':'proxy.test:1080','username':'u','password':'p'}}");
}

static void seed_recipe(void)
{
    seed_body("{'fromImage':'debian','force':true,'startCmd':'a','readyCmd':'b','steps':["
              "{'type':'RUN','args':['true']},{'type':'ENV','args':['A','1'],'force':false}],"
              "'fromImageRegistry':{'type':'registry','username':'u','password':'p'}}");
    seed_body(
        "{'stages':[{'fromTemplate':'base','steps':[{'type':'COPY','args':['a','b'],"
        "'filesHash':'0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef'}]}]}");
}

const struct fuzz_target api_targets[] = {
    {"api-create", "api-gw/sandbox/create.c", run_create, seed_create},
    {"api-policy", "api-gw/network/policy.c", run_policy, seed_policy},
    {"api-recipe", "api-gw/template/recipe.c", run_recipe, seed_recipe},
    {0},
};
