#include "nodelet/backend/backend.h"

#include "common/base/log.h"
#include "common/base/text.h"

static const struct backend *const backends[] = {&backend_microvm, &backend_gvisor,
                                                 &backend_container};

static const struct backend *offered[ARRAY_SIZE(backends) + 1];

const struct backend *backend_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(backends); i++)
        if (text_equal(name, backends[i]->name))
            return backends[i];
    return *name ? NULL : offered[0];
}

bool backend_offer(const char *name, struct error *err)
{
    const struct backend *backend = backend_named(name);
    if (!backend)
        return error_set(err, ERROR_INVALID, "there is no backend named %s", name);
    size_t place = 0;
    for (; offered[place]; place++)
        if (offered[place] == backend)
            return true;
    if (!backend->probe(err))
        return error_prefix(err, "the %s backend cannot run here", name);
    offered[place] = backend;
    log_info(place == 0 ? "the backend is %s" : "the %s backend is on offer too", name);
    return true;
}

bool backend_select(const char *name, struct error *err)
{
    if (!text_equal(name, "auto"))
        return backend_offer(name, err);
    if (backend_offer(backend_microvm.name, err))
        return true;
    log_warn("%s", err->message);
    return backend_offer(backend_container.name, err);
}

const struct backend *backend_offered(size_t index)
{
    return offered[index];
}

const struct backend *backend_find(const char *name, struct error *err)
{
    for (size_t i = 0; offered[i]; i++)
        if (!*name || text_equal(name, offered[i]->name))
            return offered[i];
    error_format(err, ERROR_UNSUPPORTED, "it needs the %.32s backend, and this node runs %s", name,
                 backend_offered(0) ? backend_offered(0)->name : "none");
    return NULL;
}
