#include "scheduler/template/origin.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "scheduler/shared/source.h"
#include "scheduler/template/builtins.h"
#include "scheduler/template/listing.h"

#define TEMPLATE_PREFIX "template:"

/* The SDKs ask for this image when a template names none. */
static const char last_rule[] = "e2bdev/base=" TEMPLATE_PREFIX "base";

bool origin_check_rule(const char *rule, struct error *err)
{
    const char *equals = strchr(rule, '=');
    return (equals && equals > rule && equals[1]) ||
           error_set(err, ERROR_INVALID, "'%s' is not of the form FROM=TO", rule);
}

/* The tag or digest with its ':' or '@', or "". */
static const char *version_of(const char *image)
{
    const char *name = strrchr(image, '/');
    name = name ? name : image;
    return name + strcspn(name, ":@");
}

static char *with_registry(const char *image)
{
    size_t first = strcspn(image, "/");
    if (!image[first])
        return xasprintf("docker.io/library/%s", image);
    const char *hub = text_after(image, "docker.io/");
    if (hub && *hub && !strchr(hub, '/'))
        return with_registry(hub);
    bool has_host = strcspn(image, ".:") < first || text_after(image, "localhost/");
    return has_host ? xstrdup(image) : xasprintf("docker.io/%s", image);
}

static char *apply(const char *rule, const char *image)
{
    const char *to = strchr(rule, '=') + 1;
    auto_free char *written = xstrndup(rule, (size_t)(to - 1 - rule));
    auto_free char *from = with_registry(written);
    const char *rest = text_after(image, from);
    if (!rest)
        return NULL;
    bool is_template = text_after(to, TEMPLATE_PREFIX);
    if (text_ends_with(from, "/"))
        return xasprintf("%s%s", to, is_template ? "" : rest);
    if (*rest && rest != version_of(image))
        return NULL;
    return xasprintf("%s%s", to, is_template || *version_of(to) ? "" : version_of(image));
}

char *origin_map_image(const struct config_list *rules, const char *image)
{
    if (text_after(image, TEMPLATE_PREFIX))
        return xstrdup(image);
    auto_free char *named = with_registry(image);
    auto_free char *full = xasprintf("%s%s", named, *version_of(named) ? "" : ":latest");
    for (size_t i = 0; i <= rules->count; i++) {
        char *mapped = apply(i < rules->count ? rules->items[i] : last_rule, full);
        if (mapped)
            return mapped;
    }
    return take_pointer(&full);
}

bool origin_resolve(const struct config_list *rules, const char *team, Cube__BuildRecipe *recipe,
                    struct error *err)
{
    for (size_t i = 0; i < recipe->n_stages; i++) {
        Cube__BuildStage *stage = recipe->stages[i];
        if (*stage->image) {
            auto_free char *image = origin_map_image(rules, stage->image);
            const char *name = text_after(image, TEMPLATE_PREFIX);
            message_set_text(&stage->image, name ? "" : image);
            message_set_text(&stage->template_name, name ? name : "");
        }
        if (!*stage->template_name)
            continue;

        struct listing listing;
        struct catalogue_entry entry;
        bool found = listing_find(team, stage->template_name, &listing, err) ||
                     (builtins_make(stage->template_name, err) &&
                      listing_find(team, stage->template_name, &listing, err));
        if (!found || !listing_build(&listing, &entry, err))
            return false;
        message_set_text(&stage->template_name, entry.build_id);
    }
    return true;
}

bool origin_provide(const Cube__BuildRecipe *recipe, const char *node, struct error *err)
{
    for (size_t i = 0; i < recipe->n_stages; i++)
        if (!source_provide(BUNDLE_KIND(TEMPLATE), recipe->stages[i]->template_name, node, err))
            return false;
    return true;
}
