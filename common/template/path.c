#include "common/template/path.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

char *path_join(const char *folder, const char *path)
{
    auto_free char *whole = xasprintf("%s/%s", *path == '/' ? "" : folder, path);
    char *clean = xmalloc(strlen(whole) + 2), *end = clean, *rest = whole;
    for (const char *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..")) {
            while (end > clean && *--end != '/')
                continue;
        } else if (*name && !text_equal(name, ".")) {
            *end++ = '/';
            end = stpcpy(end, name);
        }
    }
    if (end == clean)
        *end++ = '/';
    *end = '\0';
    return clean;
}

char *path_parent(const char *path)
{
    return path_join(path, "..");
}

bool path_within(const char *path, const char *folder)
{
    const char *rest = text_after(path, folder);
    return rest && (!*rest || *rest == '/' || text_equal(folder, "/"));
}
