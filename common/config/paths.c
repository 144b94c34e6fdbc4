#include "common/config/paths.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* Absolute and with no final slash, so that every program spells it alike. */
static char *folder_from(const char *variable, const char *below_user_home)
{
    const char *given = getenv(variable), *user_home = getenv("HOME");
    if (text_empty(given))
        return xasprintf("%s/%s", text_empty(user_home) ? "/root" : user_home, below_user_home);
    auto_free char *here = *given == '/' ? NULL : getcwd(NULL, 0);
    char *path = here ? xasprintf("%s/%s", here, given) : xstrdup(given);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    return path;
}

static char home[PATH_MAX];

const char *paths_home(void)
{
    if (!*home) {
        auto_free char *given = folder_from("CUBE_HOME", ".local/share/cubicle");
        bool system = geteuid() == 0 && text_empty(getenv("CUBE_HOME"));
        text_copy(home, sizeof(home), system ? PATHS_SYSTEM_HOME : given);
    }
    return home;
}

static char held_cache[32];

const char *paths_cache(void)
{
    static const char *cache;
    if (!cache)
        cache =
            geteuid() == 0 && text_empty(getenv("CUBE_CACHE")) && file_exists(PATHS_SYSTEM_CACHE)
                ? PATHS_SYSTEM_CACHE
                : folder_from("CUBE_CACHE", ".cache/cubicle");
    return *held_cache ? held_cache : cache;
}

void paths_hold_cache(void)
{
    folder_make(paths_cache(), 0755, NULL);
    int folder = open(paths_cache(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        text_format(held_cache, sizeof(held_cache), "/proc/self/fd/%d", folder);
}

const char *paths_cache_with(const char *name)
{
    static const char shared[] = PATHS_SYSTEM_CACHE;
    auto_free char *own = xasprintf("%s/%s", paths_cache(), name);
    auto_free char *packaged = xasprintf("%s/%s", shared, name);
    return !file_exists(own) && file_exists(packaged) ? shared : paths_cache();
}

void paths_enter(const char *folder)
{
    auto_free char *entered = paths_in_home("%s", folder);
    text_copy(home, sizeof(home), entered);
    setenv("CUBE_HOME", home, true);
}

const char *paths_home_tag(void)
{
    static char tag[9];
    if (!*tag) {
        auto_free char *real = realpath(paths_home(), NULL);
        const char *home = real ? real : paths_home();
        text_format(tag, sizeof(tag), "%08x", XXH32(home, strlen(home), 0));
    }
    return tag;
}

char *paths_in_home(const char *format, ...)
{
    char name[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    return xasprintf("%s/%s", paths_home(), name);
}

char *paths_program(const char *name)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        return xstrdup(name);
    return xasprintf("%s/%s", dirname(self), name);
}

char *paths_data(const char *name)
{
    /* From build/bin and from build/sanitize/bin. */
    static const char *const source_trees[] = {"../..", "../../.."};
    for (size_t i = 0; i < ARRAY_SIZE(source_trees); i++) {
        auto_free char *beside = paths_program(source_trees[i]);
        auto_free char *tree = realpath(beside, NULL);
        auto_free char *mark = xasprintf("%s/build.ninja.in", beside);
        if (tree && file_exists(mark))
            return xasprintf("%s/%s", tree, name);
    }
    auto_free char *installed = paths_program("../share/cubicle");
    return xasprintf("%s/%s", installed, name);
}
