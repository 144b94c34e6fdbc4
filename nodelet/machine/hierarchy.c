#include "nodelet/machine/hierarchy.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

static bool list_has(char *list, const char *wanted)
{
    for (const char *item; (item = strsep(&list, ","));)
        if (text_equal(item, wanted))
            return true;
    return false;
}

char *hierarchy_find_mount(const char *mounts, const char *controller)
{
    auto_free char *copy = xstrdup(mounts);
    char *rest = copy;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, " ");
        const char *path = strsep(&line, " ");
        const char *type = strsep(&line, " ");
        char *options = strsep(&line, " ");
        if (!options)
            continue;
        if (controller ? text_equal(type, "cgroup") && list_has(options, controller)
                       : text_equal(type, "cgroup2"))
            return xstrdup(path);
    }
    return NULL;
}

char *hierarchy_find_own_group(const char *groups, const char *controller)
{
    auto_free char *copy = xstrdup(groups);
    char *rest = copy;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && list_has(controllers, controller))
            return xstrdup(line);
    }
    return NULL;
}

unsigned long long hierarchy_read_counter(const char *text, const char *key)
{
    for (const char *line = text; line;) {
        const char *value = text_after(line, key);
        if (value && *value == ' ')
            return strtoull(value, NULL, 10);
        line = strchr(line, '\n');
        line = line ? line + 1 : NULL;
    }
    return 0;
}
