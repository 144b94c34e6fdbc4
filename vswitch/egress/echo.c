#include "vswitch/egress/echo.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/http/url.h"

/* On the heap. */
static char *replace_all(const char *text, const char *old, const char *new)
{
    char *result = xmalloc(strlen(text) + strlen(text) / strlen(old) * strlen(new) + 1);
    char *end = result;
    for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
        end = stpcpy(mempcpy(end, text, (size_t)(found - text)), new);
    stpcpy(end, text);
    return result;
}

static void replace_in_fields(struct http_headers *headers, const char *old, const char *new)
{
    struct http_headers changed = {0};
    for (size_t i = 0; i < headers->count; i++) {
        const struct http_field *field = &headers->fields[i];
        auto_free char *value =
            strstr(field->value, old) ? replace_all(field->value, old, new) : NULL;
        http_headers_add(&changed, field->name, value ? value : field->value);
    }
    http_headers_clear(headers);
    *headers = changed;
}

static void add_form(struct echo_secrets *forms, const char *sent, const char *value)
{
    for (size_t i = 0; i < forms->count; i++) {
        if (text_equal(forms->items[i].value, value))
            return;
    }
    array_append(forms->items, forms->count, ((struct echo_secret){xstrdup(sent), xstrdup(value)}));
}

/* A field carries control characters as spaces, and its reader drops those at the ends. */
static void add_forms(struct echo_secrets *forms, const struct echo_secret *secret)
{
    auto_headers struct http_headers carrier = {0};
    http_headers_add(&carrier, "Secret", secret->value);
    auto_free char *carried = xstrdup(carrier.fields[0].value);
    const char *in_field = text_trim(carried);
    if (strlen(in_field) < ECHO_SECRET_MIN)
        return;
    auto_free char *trimmed = xstrndup(secret->value + (in_field - carried), strlen(in_field));
    add_form(forms, secret->sent, in_field);
    add_form(forms, secret->sent, trimmed);
    auto_free char *sent_in_query = url_encode(secret->sent);
    auto_free char *in_query = url_encode(secret->value);
    auto_free char *trimmed_in_query = url_encode(trimmed);
    add_form(forms, sent_in_query, in_query);
    add_form(forms, sent_in_query, trimmed_in_query);
}

static int longest_first(const void *a, const void *b)
{
    return (int)strlen(((const struct echo_secret *)b)->value) -
           (int)strlen(((const struct echo_secret *)a)->value);
}

/* Each way in which one may come back. One that is part of another comes after it. */
static struct echo_secrets forms_of(const struct echo_secrets *secrets)
{
    struct echo_secrets forms = {0};
    for (size_t i = 0; i < secrets->count; i++)
        add_forms(&forms, &secrets->items[i]);
    if (forms.count > 1)
        qsort(forms.items, forms.count, sizeof(*forms.items), longest_first);
    return forms;
}

void echo_conceal(struct http_headers *reply, const struct echo_secrets *secrets)
{
    auto_cleanup(echo_secrets_clear) struct echo_secrets forms = forms_of(secrets);
    for (size_t i = 0; i < forms.count && http_headers_size(reply) <= ECHO_HEAD_MAX; i++)
        replace_in_fields(reply, forms.items[i].value, forms.items[i].sent);
    if (http_headers_size(reply) > ECHO_HEAD_MAX)
        http_headers_clear(reply);
}

void echo_prepare_mask(struct mask *mask, const struct echo_secrets *secrets)
{
    auto_cleanup(echo_secrets_clear) struct echo_secrets forms = forms_of(secrets);
    for (size_t i = 0; i < forms.count; i++)
        mask_add(mask, forms.items[i].value);
}

void echo_secrets_clear(struct echo_secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        free(secrets->items[i].sent);
        free(secrets->items[i].value);
    }
    free(secrets->items);
    *secrets = (struct echo_secrets){0};
}
