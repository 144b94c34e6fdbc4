#include "vswitch/egress/mask.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/macros.h"

/* For the search of Knuth, Morris and Pratt. */
struct mask_text {
    char *text;
    size_t length, matched;
    /* By the number of bytes matched: how many still are, at a later start. */
    uint32_t *fallback;
};

static size_t advance(const struct mask_text *one, size_t matched, char byte)
{
    while (matched > 0 && one->text[matched] != byte)
        matched = one->fallback[matched];
    return matched + (one->text[matched] == byte);
}

void mask_add(struct mask *mask, const char *text)
{
    struct mask_text one = {.text = xstrdup(text), .length = strlen(text)};
    one.fallback = xcalloc(one.length + 1, sizeof(*one.fallback));
    for (size_t i = 1; i < one.length; i++)
        one.fallback[i + 1] = (uint32_t)advance(&one, one.fallback[i], text[i]);
    array_append(mask->texts, mask->count, one);
    mask->longest = MAX(mask->longest, one.length);
    mask->spans_lines |= strchr(text, '\n') != NULL;
}

void mask_clear(struct mask *mask)
{
    for (size_t i = 0; i < mask->count; i++) {
        free(mask->texts[i].text);
        free(mask->texts[i].fallback);
    }
    free(mask->texts);
    free(mask->buffer);
    *mask = (struct mask){0};
}

/* `copy` is the buffer's copy of the data, after the bytes that were held back. */
static void search(struct mask_text *one, const char *data, size_t size, char *copy)
{
    size_t masked_to = 0;
    for (size_t at = 0; at < size;) {
        const char *next = one->matched ? data + at : memchr(data + at, one->text[0], size - at);
        if (!next)
            return;
        one->matched = advance(one, one->matched, *next);
        at = (size_t)(next - data) + 1;
        if (one->matched < one->length)
            continue;
        size_t count = masked_to ? MIN(at - masked_to, one->length) : one->length;
        memset(copy + at - count, '*', count);
        masked_to = at;
        one->matched = one->fallback[one->length];
    }
}

static size_t count_unsure(const struct mask *mask)
{
    size_t reach = MIN(mask->size, mask->longest - 1);
    const char *end = mask->buffer + mask->size;
    const char *line_feed = mask->spans_lines ? NULL : memrchr(end - reach, '\n', reach);
    return line_feed ? (size_t)(end - line_feed) - 1 : reach;
}

const char *mask_filter(struct mask *mask, const void *data, size_t *size)
{
    size_t held = mask->size - mask->released;
    if (held > 0)
        memmove(mask->buffer, mask->buffer + mask->released, held);
    mask->size = held + *size;
    mask->buffer = xreallocarray(mask->buffer, mask->size + 1, 1);
    memcpy(mask->buffer + held, data, *size);
    for (size_t i = 0; i < mask->count; i++)
        search(&mask->texts[i], data, *size, mask->buffer + held);
    mask->released = mask->size - (*size > 0 ? count_unsure(mask) : 0);
    *size = mask->released;
    return mask->buffer;
}
