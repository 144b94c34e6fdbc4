#include "nodelet/backend/backend.h"

#include "common/base/log.h"
#include "common/base/text.h"

/* The strongest isolation comes first. */
static const struct backend *const backends[] = {&backend_microvm, &backend_container};

static const struct backend *current;

bool backend_select(const char *name, struct error *err)
{
    bool automatic = text_equal(name, "auto");
    error_format(err, ERROR_INVALID, "there is no backend named %s", name);
    for (size_t i = 0; i < ARRAY_SIZE(backends); i++) {
        const struct backend *backend = backends[i];
        if (!automatic && !text_equal(name, backend->name))
            continue;
        if (backend->probe(err)) {
            current = backend;
            log_info("the backend is %s", backend->name);
            return true;
        }
        error_format_prefix(err, "the %s backend cannot run here", backend->name);
        if (automatic)
            log_warn("%s", err->message);
    }
    return false;
}

const struct backend *backend_current(void)
{
    return current;
}
