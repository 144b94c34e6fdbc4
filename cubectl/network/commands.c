#include "cubectl/network/commands.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/net/domain.h"
#include "common/net/placeholder.h"
#include "common/net/range.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

/* Adds the columns that only the table has. */
static void summarise(json_t *record)
{
    const char *host = json_get_text(record, "host"), *address = json_get_text(record, "address");
    const char *failure = json_get_text(record, "error");
    json_int_t port = json_integer_value(json_object_get(record, "port"));
    json_t *destination = port ? json_sprintf("%s:%lld", *host ? host : address, port)
                               : json_string(*host ? host : address);
    const char *result = json_object_get(record, "open") ? "open" : "allowed";
    if (!json_is_true(json_object_get(record, "allowed")))
        result = "denied";
    json_object_set_new(record, "destination", destination);
    json_object_set_new(record, "result", json_string(*failure ? "failed" : result));
    json_object_set_new(
        record, "why",
        json_sprintf("%s%s%s", json_get_text(record, "rule"), *failure ? "; " : "", failure));
}

static bool show_log(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"TIME", "time"},
                                            {"PROTOCOL", "protocol"},
                                            {"DESTINATION", "destination"},
                                            {"RESULT", "result"},
                                            {"SENT", "sent"},
                                            {"RECEIVED", "received"},
                                            {"RULE", "why"},
                                            {0}};
    const char *limit = invocation_option(call, "limit");
    auto_free char *path = client_path("/sandboxes/%s/network/log?limit=%s", call->operands[0],
                                       limit ? limit : "1000");
    auto_json json_t *records = NULL;
    if (!client_call("GET", path, NULL, &records, err))
        return false;
    auto_json json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        if (invocation_option(call, "denied") && json_is_true(json_object_get(record, "allowed")))
            continue;
        if (!call->json)
            summarise(record);
        json_array_append(rows, record);
    }
    output_table(call, rows, columns);
    return true;
}

static void print_line(const char *label, const char *text)
{
    if (text_empty(text))
        return;
    printf("%s: ", label);
    output_text(stdout, text, false);
    putchar('\n');
}

static void print_lines(const char *label, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        print_line(label, json_string_value(json_array_get(texts, i)));
}

static bool explain(struct invocation *call, struct error *err)
{
    char host[DOMAIN_SIZE], port_text[8];
    uint16_t port = 443;
    const char *target = call->operands[1];
    bool has_port = strchr(target, ':') && !range_is_ipv6(target);
    if (!(has_port ? address_split(target, host, sizeof(host), &port)
                   : text_copy(host, sizeof(host), target)))
        return error_set(err, ERROR_INVALID, "'%s' is not HOST:PORT", target);
    text_format(port_text, sizeof(port_text), "%u", port);
    auto_free char *path = client_path("/sandboxes/%s/network/explain?host=%s&port=%s",
                                       call->operands[0], host, port_text);
    auto_json json_t *answer = NULL;
    if (!client_call("GET", path, NULL, &answer, err))
        return false;
    if (call->json) {
        output_json(answer);
        return true;
    }
    print_line(json_is_true(json_object_get(answer, "allowed")) ? "allowed" : "denied",
               json_get_text(answer, "rule"));
    print_line("address", json_get_text(answer, "address"));
    print_line("via", json_get_text(answer, "via"));
    print_lines("sets header", json_object_get(answer, "headers"));
    print_lines("fills secret", json_object_get(answer, "secrets"));
    return true;
}

static json_t *option_list(const struct invocation *call, const char *name)
{
    json_t *list = json_array();
    const char *value;
    for (size_t i = 0; (value = invocation_option_at(call, name, i)); i++)
        json_array_append_new(list, json_text(value));
    return list;
}

static bool set_policy(struct invocation *call, struct error *err)
{
    auto_json json_t *body = json_pack(
        "{so so sb}", "allowOut", option_list(call, "allow"), "denyOut", option_list(call, "deny"),
        "allow_internet_access", !invocation_option(call, "no-internet"));
    auto_free char *path = client_path("/sandboxes/%s/network", call->operands[0]);
    return client_call("PUT", path, body, NULL, err);
}

/* From standard input, since a command line is seen by other users and kept by shells. */
static json_t *read_value(struct error *err)
{
    char input[SECRET_VALUE_MAX + 8] = "";
    size_t size = fread(input, 1, sizeof(input) - 1, stdin);
    /* An editor's byte order mark and last line end are no part of it. */
    const char *marked = text_after(input, "\xef\xbb\xbf"), *value = marked ? marked : input;
    size -= (size_t)(value - input);
    while (size > 0 && (value[size - 1] == '\n' || value[size - 1] == '\r'))
        size--;
    json_t *text = size > 0 && size <= SECRET_VALUE_MAX ? json_stringn(value, size) : NULL;
    if (!text)
        error_format(err, ERROR_INVALID, "standard input must hold 1 to %d bytes of UTF-8",
                     SECRET_VALUE_MAX);
    return text;
}

static bool set_secret(struct invocation *call, struct error *err)
{
    json_t *value = read_value(err);
    if (!value)
        return false;
    auto_json json_t *body = json_pack("{so}", "value", value);
    const char *hosts = invocation_option(call, "hosts");
    if (hosts)
        json_object_set_new(body, "metadata", json_pack("{so}", "hosts", json_text(hosts)));
    auto_free char *path = client_path("/secrets/%s", call->operands[0]);
    auto_json json_t *secret = NULL;
    if (!client_call("POST", path, body, &secret, err)) {
        json_object_set_new(body, "name", json_text(call->operands[0]));
        if (err->code != ERROR_NOT_FOUND || !client_call("POST", "/secrets", body, &secret, err))
            return false;
    }
    json_object_set_new(secret, "placeholder",
                        json_sprintf(PLACEHOLDER_PREFIX "%s}", json_get_text(secret, "name")));
    output_field(call, secret, "placeholder");
    return true;
}

static bool list_secrets(struct invocation *call, struct error *err)
{
    static const struct column columns[] = {{"NAME", "name"},
                                            {"VERSION", "currentVersion"},
                                            {"UPDATED", "updatedAt"},
                                            {"HOSTS", "hosts"},
                                            {0}};
    auto_json json_t *rows = NULL;
    if (!client_list("/secrets", &rows, err))
        return false;
    for (size_t i = 0; !call->json && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_object_set(row, "hosts", json_object_get(json_object_get(row, "metadata"), "hosts"));
    }
    output_table(call, rows, columns);
    return true;
}

static bool delete_secret(struct invocation *call, struct error *err)
{
    auto_free char *path = client_path("/secrets/%s", call->operands[0]);
    return client_call("DELETE", path, NULL, NULL, err);
}

static const struct command_option log_options[] = {
    {"limit", "N", "look at the newest N records (default 1000)"},
    {"denied", NULL, "show only denials"},
    {0},
};

static const struct command_option policy_options[] = {
    {"allow", "ENTRY", "an address, range, domain or *.domain; may be repeated"},
    {"deny", "ENTRY", "an address or range; may be repeated"},
    {"no-internet", NULL, "deny all that is not allowed"},
    {0},
};

static const struct command_option secret_options[] = {
    {"hosts", "DOMAINS", "where its placeholder is filled in, separated by commas"},
    {0},
};

const struct command network_commands[] = {
    {"net log", "SANDBOX", "Show a sandbox's connections, look-ups and denials", show_log,
     log_options, "net log $id"},
    {"net explain", "SANDBOX HOST:PORT", "Say which rule decides a connection", explain, NULL,
     "net explain $id pypi.org:443"},
    {"net set", "SANDBOX", "Replace a running sandbox's whole network policy", set_policy,
     policy_options, "net set $id --no-internet --allow pypi.org"},
    {"secret set", "NAME", "Store standard input as a secret and print its placeholder", set_secret,
     secret_options, "secret set github --hosts github.com,api.github.com <token.txt"},
    {"secret list", "", "List the team's secrets, without their values", list_secrets, NULL,
     "secret list"},
    {"secret delete", "NAME", "Delete a secret", delete_secret, NULL, "secret delete github"},
    {0},
};
