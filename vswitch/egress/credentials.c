#include "vswitch/egress/credentials.h"

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/http/url.h"
#include "common/net/placeholder.h"
#include "common/rpc/client.h"
#include "proto/secret.pb-c.h"

static struct table held;

void credentials_hold(Cube__Pair *const *secrets, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(table_put(&held, secrets[i]->key, xstrdup(secrets[i]->value)));
}

/* On a joined machine the nodelet passes the call on, so the switch needs no certificate. */
static struct rpc_client *keeper(struct error *err)
{
    static struct rpc_client *client;
    if (!client) {
        bool joined = cluster_is_joined();
        auto_free char *url = rpc_local_url(joined ? "secrets" : "scheduler");
        client = rpc_client_new(url, joined ? "the nodelet" : "the scheduler", err);
    }
    return client;
}

static Cube__SecretValues *reveal(const struct port *port, Cube__NetworkText **texts, size_t count,
                                  struct error *err)
{
    Cube__SecretRevealRequest request = CUBE__SECRET_REVEAL_REQUEST__INIT;
    request.team = (char *)port->team;
    request.sandbox_id = (char *)port->sandbox;
    request.texts = texts;
    request.n_texts = count;
    const struct rpc_options options = {.read_only = true};
    auto_message Cube__SecretValues *reply = NULL;
    struct rpc_client *client = keeper(err);
    if (!client ||
        !rpc_call(client, &cube__secrets__descriptor, "Reveal", &request, &reply, &options, err))
        return NULL;
    if (reply->n_values == count)
        return take_pointer(&reply);
    error_format(err, ERROR_INTERNAL, "the scheduler gave too few values");
    return NULL;
}

char *credentials_reveal(const struct port *port, const Cube__NetworkText *text, struct error *err)
{
    auto_message Cube__SecretValues *reply = reveal(port, (Cube__NetworkText **)&text, 1, err);
    return reply ? xstrdup(reply->values[0]) : NULL;
}

struct filling {
    const struct port *port;
    const char *host;
    const struct policy *policy;
    struct echo_secrets *used;
    size_t size; /* of the head so far */
    bool failed;
    struct error *err;
};

static bool is_granted(const struct filling *filling, const char *name)
{
    const Cube__NetworkPolicy *source = filling->policy->source;
    for (size_t i = 0; i < source->n_placeholders; i++) {
        if (text_equal(source->placeholders[i]->secret, name))
            return policy_placeholder_fits(source->placeholders[i], filling->host);
    }
    return false;
}

/* On the heap, or NULL. */
static char *fetch_value(struct filling *filling, const char *name, const char *reference)
{
    if (held.count > 0) {
        const char *value = table_get(&held, name);
        return value ? xstrdup(value) : NULL;
    }
    Cube__NetworkText text = CUBE__NETWORK_TEXT__INIT;
    text.text = (char *)reference;
    char *value = credentials_reveal(filling->port, &text, filling->err);
    filling->failed = !value;
    return value;
}

/* Takes the value, which is on the heap. */
static void note_use(struct filling *filling, const char *sent, char *value)
{
    struct echo_secrets *used = filling->used;
    array_append(used->items, used->count, ((struct echo_secret){xstrdup(sent), value}));
    if (used->count <= SECRETS_PER_REQUEST)
        return;
    filling->failed = true;
    error_format(filling->err, ERROR_TOO_LARGE, "the request has more than %d secrets",
                 SECRETS_PER_REQUEST);
}

/* One that a rule names needs no grant. */
static const char *value_of(const char *name, void *context)
{
    struct filling *filling = context;
    const struct echo_secrets *used = filling->used;
    auto_free char *reference = xasprintf(PLACEHOLDER_PREFIX "%s}", name);
    for (size_t i = 0; i < used->count; i++) {
        if (text_equal(used->items[i].sent, reference))
            return used->items[i].value;
    }
    if (filling->failed)
        return NULL;
    char *value = fetch_value(filling, name, reference);
    if (value)
        note_use(filling, reference, value);
    return value;
}

static const char *value_if_granted(const char *name, void *filling)
{
    return is_granted(filling, name) ? value_of(name, filling) : NULL;
}

/* The text with its placeholders filled, on the heap; NULL if it stays as it is. */
static char *fill(struct filling *filling, const char *text)
{
    if (!text || filling->failed || filling->size > HTTP_HEAD_MAX ||
        !strstr(text, PLACEHOLDER_PREFIX))
        return NULL;
    auto_free char *filled = placeholder_fill(text, value_if_granted, filling);
    if (!filled) {
        filling->failed = true;
        error_format(filling->err, ERROR_TOO_LARGE, "the request has too many placeholders");
    }
    return filled && !text_equal(filled, text) ? take_pointer(&filled) : NULL;
}

static char *fill_basic(struct filling *filling, const char *value)
{
    static const char scheme[] = "Basic ";
    if (strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    size_t size;
    auto_free char *decoded = xcalloc(strlen(value) + 1, 1);
    if (!base64_decode(decoded, &size, value, strlen(value)) || strlen(decoded) != size)
        return NULL;
    auto_free char *filled = fill(filling, decoded);
    if (!filled)
        return NULL;
    char *encoded = xmalloc(BASE64_SIZE(strlen(filled)));
    base64_encode(encoded, filled, strlen(filled));
    note_use(filling, value, encoded);
    return xasprintf("%s%s", scheme, encoded);
}

static void fill_headers(struct filling *filling, struct http_headers *headers)
{
    struct http_headers filled = {0};
    for (size_t i = 0; i < headers->count; i++) {
        const struct http_field *field = &headers->fields[i];
        auto_free char *value = fill(filling, field->value);
        if (!value && strcasecmp(field->name, "Authorization") == 0)
            value = fill_basic(filling, field->value);
        http_headers_add(&filled, field->name, value ? value : field->value);
        filling->size += strlen(value ? value : field->value);
    }
    http_headers_clear(headers);
    *headers = filled;
}

/* Every other byte of the target stays as it was sent. */
static void fill_query(struct filling *filling, char **target)
{
    char *result;
    size_t size;
    FILE *out = open_memstream(&result, &size);
    if (!out)
        abort();
    const char *copied = *target;
    for (const char *at = strchrnul(*target, '?'); *at;) {
        at += 1 + strcspn(at + 1, "=&");
        if (*at != '=')
            continue;
        const char *value = at + 1;
        at = strchrnul(value, '&');
        auto_free char *decoded = url_decode(value, (size_t)(at - value), true);
        auto_free char *filled = fill(filling, decoded);
        if (!filled)
            continue;
        auto_free char *encoded = url_encode(filled);
        fprintf(out, "%.*s%s", (int)(value - copied), copied, encoded);
        filling->size += (size_t)(value - copied) + strlen(encoded);
        copied = at;
    }
    filling->size += strlen(copied);
    if (fputs(copied, out) == EOF || fclose(out) != 0)
        abort();
    free(*target);
    *target = result;
}

/* Its secrets are noted for masking. A reply may repeat a literal value, as in E2B. */
static bool apply_rule(struct filling *filling, const Cube__NetworkRule *rule,
                       struct http_headers *headers)
{
    auto_free Cube__NetworkText **sealed = NULL;
    size_t count = 0;
    for (size_t i = 0; i < rule->n_headers; i++) {
        if (rule->headers[i]->value->sealed.len > 0)
            array_append(sealed, count, rule->headers[i]->value);
    }
    auto_message Cube__SecretValues *literals = NULL;
    if (count > 0 && !(literals = reveal(filling->port, sealed, count, filling->err)))
        return false;
    for (size_t i = 0, next = 0; i < rule->n_headers; i++) {
        const Cube__NetworkText *text = rule->headers[i]->value;
        auto_free char *value = next < count && text == sealed[next]
                                    ? xstrdup(literals->values[next++])
                                    : placeholder_fill(text->text, value_of, filling);
        if (filling->failed)
            return false;
        if (!value)
            return error_set(filling->err, ERROR_TOO_LARGE,
                             "with its secrets a header is too long");
        http_headers_set(headers, rule->headers[i]->name, value);
    }
    return true;
}

bool credentials_apply(const struct port *port, const struct policy *policy, const char *host,
                       struct http_headers *headers, char **target, struct echo_secrets *used,
                       struct error *err)
{
    struct filling filling = {
        .port = port, .host = host, .policy = policy, .used = used, .err = err};
    fill_headers(&filling, headers);
    fill_query(&filling, target);
    if (filling.size > HTTP_HEAD_MAX)
        return error_set(err, ERROR_TOO_LARGE, "with its secrets the request's head is too long");
    const Cube__NetworkRule *rule = policy_rule(policy, host);
    return !filling.failed && (!rule || apply_rule(&filling, rule, headers));
}
