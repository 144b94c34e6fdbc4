/* The input is the fields of a request's head, an MCP message, and all that the sandbox sends in
 * answer to the tool, parted by '|'. Whatever they are, the reply is JSON-RPC of a bounded size. */
#include "api-gw/frame/route.h"
#include "api-gw/mcp/protocol.h"
#include "api-gw/mcp/proxy.h"
#include "tests/fuzz.d/targets/http.h"

enum {
    REPLY_MAX = 2 * OUTPUT_IMAGE_MAX
};

static struct input from_sandbox;

static struct transport *dial_sandbox(struct error *err)
{
    (void)err;
    return input_transport(from_sandbox, SIZE_MAX);
}
REPLACE(proxy_dial, dial_sandbox);

static bool serve_api(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    const struct http_request *request = http_request(exchange);
    /* No argument may lead a tool to another route. */
    require(text_equal(request->path, "/v2/sandboxes") || text_after(request->path, "/sandboxes/"));
    if (strstr(request->path, "gone"))
        return error_set(err, ERROR_NOT_FOUND, "there is no such sandbox");
    auto_json json_t *one = json_pack("{ss ss}", "sandboxID", "a", "trafficAccessToken", "b");
    auto_json json_t *list = json_pack("[{sO}]", "sandbox", one);
    bool many = *request->query || text_ends_with(request->path, "/fork");
    return http_reply_json(exchange, 200, many ? list : one, err);
}
REPLACE(api_serve, serve_api);

static bool serve_message(struct http_exchange *exchange, void *notes, struct error *err)
{
    size_t size;
    auto_free char *text = http_read_all(exchange, API_BODY_MAX, &size, err);
    auto_json json_t *message = text ? json_loadb(text, size, JSON_DECODE_ANY, NULL) : NULL;
    if (!message)
        return true;
    struct decision decision = protocol_decide(message, &http_request(exchange)->headers);
    auto_json json_t *reply = decision.reply;
    if (decision.tool) {
        struct call call = {.exchange = exchange, .arguments = decision.arguments};
        reply = protocol_result(&decision, tools_run(decision.tool, &call));
        call_clear(&call);
    }
    const json_t *result = json_object_get(reply, "result");
    require(decision.status == 202 ? !reply : !result != !json_object_get(reply, "error"));
    require(json_dumpb(reply, NULL, 0, 0) <= REPLY_MAX);
    if (!reply || (result && !json_is_true(json_object_get(result, "isError"))))
        evbuffer_add_printf(notes, "done");
    /* The API's side of each call ends once it has seen the hang-up. */
    for (int turn = 0; turn < 4; turn++)
        task_sleep(0);
    return true;
}

static bool run_mcp(struct input input)
{
    struct input head = input_until(&input, '|'), message = input_until(&input, '|');
    from_sandbox = input;
    struct evbuffer *notes = evbuffer_new();
    bool accepted = post_to(serve_message, head, message, SIZE_MAX, notes);
    evbuffer_free(notes);
    return accepted;
}

#define HEAD " HTTP/1.1\r\nX-API-Key: k"
#define MESSAGE(method, params)                                                                    \
    "|{'jsonrpc':'2.0','id':1,'method':'" method "','params':{" params "}}|"
#define META(key) "'io.modelcontextprotocol/" key "':"
#define STATELESS(method, params)                                                                  \
    HEAD "\r\nMCP-Protocol-Version: 2026-07-28\r\nMcp-Method: " method                             \
         "\r\nMcp-Name: =?base64?bGlzdF9zYW5kYm94ZXM=?=" MESSAGE(                                  \
             method, params "'_meta':{" META("protocolVersion") "'2026-07-28'," META(              \
                         "clientCapabilities") "{},'progressToken':1}")
#define OK "HTTP/1.1 200 OK\r\n\r\n"

static void seed_message(const char *text, bool good)
{
    seed_add_json(text);
    seed_end(good);
}

static void add_call(const char *tool, const char *arguments, const char *response)
{
    auto_free char *text =
        xasprintf(HEAD MESSAGE("tools/call", "'name':'%s','arguments':{'sandbox_id':'a'%s}") "%s",
                  tool, arguments, response);
    seed_add_json(text);
}

static void seed_call(const char *tool, const char *arguments, const char *response, bool good)
{
    add_call(tool, arguments, response);
    seed_end(good);
}

static void add_event(bool last, const char *text)
{
    seed_add_value((uint8_t[]){last ? 2 : 0, 0, 0, 0, (uint8_t)strlen(text)});
    seed_add_json(text);
}

static void seed_command(const char *tool, const char *arguments, const char *end, bool good)
{
    add_call(tool, arguments, OK);
    add_event(false, "{'event':{'start':{'pid':1}}}");
    add_event(false, "{'event':{'data':{'stdout':'R0lGODlh'}}}");
    add_event(false, "{'event':{'data':{'stderr':'/wA='}}}");
    add_event(strstr(end, "error"), end);
    seed_end(good);
}

static void seed_mcp(void)
{
    seed_message(HEAD MESSAGE("initialize", "'protocolVersion':'2025-06-18'"), true);
    seed_message(HEAD MESSAGE("ping", ""), true);
    seed_message(HEAD "\r\nMCP-Protocol-Version: 1" MESSAGE("ping", ""), false);
    seed_message(HEAD MESSAGE("tools/list", "'cursor':'a'"), false);
    seed_message(HEAD "|{'jsonrpc':'2.0','method':'notifications/cancelled'}|", true);
    seed_message(STATELESS("server/discover", ""), true);
    seed_message(STATELESS("tools/list", ""), true);
    seed_message(STATELESS("tools/call", "'name':'list_sandboxes',"), true);
    seed_message(HEAD MESSAGE("tools/call", "'name':'create_sandbox'"), true);

    static const char *const plain[] = {"set_timeout", "checkpoint_sandbox", "rollback_sandbox",
                                        "fork_sandbox", "kill_sandbox"};
    for (size_t i = 0; i < ARRAY_SIZE(plain); i++)
        seed_call(plain[i], "", "", true);
    seed_call("kill_sandbox", ",'sandbox_id':'gone'", "", false);
    seed_call("expose_port", ",'port':80,'with_token':true", "", true);
    seed_call("read_file", ",'path':'a'", OK "text \xc3\xa9\xff", true);
    seed_call("read_file", ",'path':'a'", OK "GIF89a", true);
    add_call("read_file", ",'path':'a','offset':1", "HTTP/1.1 206 Partial Content\r\n\r\n");
    seed_good("a\0b");
    seed_call("write_file", ",'path':'a','content':'YQ==','base64':true", OK, true);
    seed_call("list_files", ",'path':'a'", OK "{'entries':[{'path':'/a','size':'1'}]}", true);
    seed_call("run_code", ",'code':'a'", "HTTP/1.1 502 Bad Gateway\r\n\r\n{'message':'not open'}",
              false);
    seed_call("run_code", ",'code':'a'",
              OK "{'type':'stdout','text':'a\\u0000'}\n{'type':'result','text':'b'}\nx\n"
                 "{'type':'result','png':'R0lGODlh'}\n{'type':'error','name':'\\u001b[0;1ma'}\n"
                 "{'type':'end_of_execution'}\n",
              false);
    seed_command("run_command", ",'command':'a','user':'u'", "{'event':{'end':{}}}", true);
    seed_command("run_command", ",'command':'a','background':true", "{}", true);
    seed_command("run_command", ",'command':'a'", "{'error':{'message':'a'}}", false);
    seed_command("browser_click", ",'selector':'a'", "{'event':{'end':{}}}", true);
    /* Enough to be cut. */
    add_call("run_code", ",'code':'a'", OK "{'type':'stdout','text':'");
    for (int i = 0; i <= OUTPUT_TEXT_MAX / 3; i++)
        seed_add_literal("\xe2\x82\xac");
    seed_message("'}\n{'type':'end_of_execution'}\n", true);
}

#define MCP(name) "api-gw/mcp/" name ".c "

const struct fuzz_target mcp_targets[] = {
    {"mcp", MCP("protocol") MCP("output") MCP("call") MCP("tools/*") "common/http/envelope.c",
     run_mcp, seed_mcp},
    {0},
};
