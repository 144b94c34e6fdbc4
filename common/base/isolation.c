#include "common/base/isolation.h"

#include "common/base/text.h"

static const char *const weakest_first[] = {"container", "gvisor", "microvm"};

int isolation_level(const char *backend)
{
    for (size_t i = 0; i < ARRAY_SIZE(weakest_first); i++)
        if (text_equal(backend, weakest_first[i]))
            return (int)i + 1;
    return 0;
}

bool isolation_check(const char *what, const char *backend, struct error *err)
{
    return !*backend || isolation_level(backend) ||
           error_set(err, ERROR_INVALID, "%s must be microvm, gvisor or container", what);
}
