/* Servers repeat a request's query in a redirect, a link or an error, and some repeat its fields.
 * This keeps the secrets that were put into a request out of its reply. */
#pragma once

#include "common/http/headers.h"
#include "vswitch/egress/mask.h"

enum {
    /* A shorter secret is left, since a reply could hold it by chance. */
    ECHO_SECRET_MIN = 8,
    /* A placeholder may be longer than its value. A head that grows past this loses its fields. */
    ECHO_HEAD_MAX = 128 << 10,
};

/* Zeroed is empty. All is on the heap. */
struct echo_secrets {
    struct echo_secret {
        char *sent, *value; /* what the sandbox sent, and what took its place */
    } * items;
    size_t count;
};

void echo_secrets_clear(struct echo_secrets *secrets);

/* Puts the placeholder back wherever a field has a secret's value, as it is or as a field or a
 * query had it. */
void echo_conceal(struct http_headers *reply, const struct echo_secrets *secrets);
/* Has a mask for the body cover the same. */
void echo_prepare_mask(struct mask *mask, const struct echo_secrets *secrets);
