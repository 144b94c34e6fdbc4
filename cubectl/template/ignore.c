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

bool ignore_pattern_covers(const char *pattern, const char *path, bool partly)
{
    if (!*pattern || !*path)
        return !*pattern || partly;
    auto_free char *part = xstrndup(pattern, strcspn(pattern, "/"));
    auto_free char *name = xstrndup(path, strcspn(path, "/"));
    bool any_depth = text_after(part, "**");
    if (any_depth && ignore_pattern_covers(pattern, after_part(path), partly))
        return true;
    if (text_equal(part, "**"))
        return ignore_pattern_covers(after_part(pattern), path, partly);
    return (text_equal(part, name) || fnmatch(part, name, 0) == 0) &&
           ignore_pattern_covers(after_part(pattern), after_part(path), partly);
}

bool ignore_excludes(const struct ignore_list *list, const char *path)
{
    for (size_t i = list->count; i-- > 0;)
        if (ignore_pattern_covers(list->rules[i].pattern, path, false))
            return !list->rules[i].keeps;
    return false;
}
