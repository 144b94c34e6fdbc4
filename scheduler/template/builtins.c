#include "scheduler/template/builtins.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"

enum {
    FRESH_MS = 20
};

struct seen {
    char *name;
    Cube__TemplateManifest *manifest;
    int64_t at;
};

static struct table seen_on_nodes;

/* A burst of creates would read the same file twice for each. */
static const struct seen *find_in_cache(const char *name, struct error *err)
{
    static struct seen last;
    static int64_t read_at;
    if (last.manifest && text_equal(last.name, name) && clock_monotonic_ms() - read_at < FRESH_MS)
        return &last;
    auto_free char *folder = NULL;
    Cube__TemplateManifest *manifest = builtin_load(name, &folder, err);
    if (!manifest)
        return NULL;
    struct stat status;
    free(last.name);
    message_free(last.manifest);
    last = (struct seen){xstrdup(name), manifest,
                         stat(folder, &status) == 0 ? (int64_t)status.st_mtime * 1000 : 0};
    read_at = clock_monotonic_ms();
    return &last;
}

Cube__TemplateManifest *builtins_load(const char *name, int64_t *made_at, struct error *err)
{
    const struct seen *seen = find_in_cache(name, err) ?: table_get(&seen_on_nodes, name);
    if (made_at && seen)
        *made_at = seen->at;
    return seen ? message_copy(seen->manifest) : NULL;
}

void builtins_each(void (*visit)(const char *name, void *context), void *context)
{
    builtin_each(visit, context);
    const struct seen *seen;
    table_foreach (seen, &seen_on_nodes) {
        auto_message Cube__TemplateManifest *here = builtin_load(seen->name, NULL, NULL);
        if (!here)
            visit(seen->name, context);
    }
}

bool builtins_make(const char *reference, struct error *err)
{
    auto_free char *name = xstrdup(reference);
    if (text_ends_with(name, ":default"))
        *strrchr(name, ':') = '\0';
    if (err->code != ERROR_NOT_FOUND || !text_is_name(name, TEMPLATE_NAME_MAX))
        return false;
    struct error cause;
    /* The same one for as long as it answers, or a client that waits would set them all to work. */
    static const char *maker;
    const char *node = maker = maker ? maker : node_choose(err);
    if (!node)
        return false;

    Cube__TemplateRef request = CUBE__TEMPLATE_REF__INIT;
    request.name = name;
    auto_message Cube__TemplateManifest *manifest = NULL;
    if (!node_call(node, &cube__builder__descriptor, "MakeBuiltin", &request, &manifest,
                   &(struct rpc_options){.read_only = true}, &cause)) {
        if (cause.code != ERROR_NOT_FOUND)
            *err = cause;
        if (cause.code != ERROR_NOT_FOUND && !builtin_is_being_made(&cause))
            maker = NULL;
        return false;
    }
    if (manifest->resources && !table_get(&seen_on_nodes, name)) {
        struct seen seen = {xstrdup(name), take_pointer(&manifest), clock_wall_ms()};
        table_put(&seen_on_nodes, name, xmemdup(&seen, sizeof seen));
    }
    return true;
}
