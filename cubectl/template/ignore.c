#include "cubectl/template/ignore.h"

#include <fnmatch.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/template/path.h"

void ignore_parse(struct ignore_list *list, const char *text)
{
    const char *after_mark = text_after(text, "\xEF\xBB\xBF");
    auto_free char *copy = xstrdup(after_mark ? after_mark : text);
    *list = (struct ignore_list){0};
    for (char *rest = copy, *line; (line = strsep(&rest, "\r\n"));) {
        if (*line == '#' || !*(line = text_trim(line)))
            continue;
        bool keeps = *line == '!';
        auto_free char *clean = path_join("/", text_trim(line + keeps));
        if (clean[1])
            array_append(list->rules, list->count,
                         ((struct ignore_rule){xstrdup(clean + 1), keeps}));
        list->has_exceptions |= keeps;
    }
}

void ignore_clear(struct ignore_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->rules[i].pattern);
    free(list->rules);
}

static const char *after_part(const char *path)
{
    const char *end = strchrnul(path, '/');
    return *end ? end + 1 : end;
}

/* `live` marks the offsets in the pattern that the path so far can have led to. Moves them past one
 * more name. Following them all at once keeps many `**` from taking exponential time. */
static void take_name(const char *pattern, size_t length, const char *name, bool *live)
{
    auto_free bool *next = xcalloc(length + 1, sizeof(*next));
    for (size_t at = 0, after; at < length; at = after) {
        after = (size_t)(after_part(pattern + at) - pattern);
        if (!live[at])
            continue;
        auto_free char *part = xstrndup(pattern + at, strcspn(pattern + at, "/"));
        next[at] |= text_after(part, "**") != NULL;
        if (text_equal(part, "**"))
            live[after] = true;
        else
            next[after] = text_equal(part, name) || fnmatch(part, name, 0) == 0;
    }
    next[length] |= live[length];
    memcpy(live, next, length + 1);
}

bool ignore_pattern_covers(const char *pattern, const char *path, bool partly)
{
    size_t length = strlen(pattern);
    auto_free bool *live = xcalloc(length + 1, sizeof(*live));
    live[0] = true;
    for (; *path && !live[length]; path = after_part(path)) {
        auto_free char *name = xstrndup(path, strcspn(path, "/"));
        take_name(pattern, length, name, live);
        if (!memchr(live, true, length + 1))
            return false;
    }
    return live[length] || partly;
}

bool ignore_excludes(const struct ignore_list *list, const char *path)
{
    for (size_t i = list->count; i-- > 0;)
        if (ignore_pattern_covers(list->rules[i].pattern, path, false))
            return !list->rules[i].keeps;
    return false;
}
