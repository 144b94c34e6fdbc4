#include "scheduler/checkpoint/name.h"

#include <ctype.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

#define DEFAULT_TAG "default"

bool checkpoint_name_parse(const char *team, const char *text, struct checkpoint_name *name,
                           struct error *err)
{
    auto_free char *copy = xstrdup(text);
    for (char *at = copy; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    char *rest = copy;
    if (strchr(rest, '/') && !text_equal(strsep(&rest, "/"), team))
        return error_set(err, ERROR_INVALID,
                         "the snapshot name must start with %s/ or with no team", team);
    const char *base = strsep(&rest, ":"), *tag = rest ? rest : DEFAULT_TAG;
    if (!text_is_name(base, CHECKPOINT_PART_MAX) || !text_is_name(tag, CHECKPOINT_PART_MAX))
        return error_set(err, ERROR_INVALID,
                         "a snapshot name is NAME or NAME:TAG, each of 1 to %d letters, digits, "
                         "'-', '_' and '.'",
                         CHECKPOINT_PART_MAX);
    text_copy(name->base, sizeof name->base, base);
    text_format(name->full, sizeof name->full, "%s:%s", base, tag);
    name->tagged = !text_equal(tag, DEFAULT_TAG);
    return true;
}
