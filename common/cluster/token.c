#include "common/cluster/token.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

#define PREFIX "cubejoin1."

char *token_format(const struct token *token)
{
    return xasprintf(PREFIX "%s.%s@%s", token->secret, token->fingerprint, token->scheduler);
}

/* Copies size - 1 digits, and returns what follows them and `end`; or NULL. */
static const char *take_digits(const char *text, char *out, size_t size, char end)
{
    if (!text || strspn(text, "0123456789abcdef") != size - 1 || text[size - 1] != end)
        return NULL;
    text_copy(out, size, text);
    return text + size;
}

bool token_parse(const char *text, struct token *token, struct error *err)
{
    const char *unmarked = text_after(text, "\xef\xbb\xbf");
    auto_free char *copy = xstrdup(unmarked ? unmarked : text);
    const char *rest = text_after(text_trim(copy), PREFIX);
    rest = take_digits(rest, token->secret, sizeof(token->secret), '.');
    rest = take_digits(rest, token->fingerprint, sizeof(token->fingerprint), '@');
    if (rest && peer_address_check(rest, NULL) &&
        text_copy(token->scheduler, sizeof(token->scheduler), rest))
        return true;
    return error_set(err, ERROR_INVALID,
                     "that is not a whole join token; `cubectl node token` prints one");
}
