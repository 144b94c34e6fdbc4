#include "common/rpc/address.h"

#include <fcntl.h>
#include <sys/un.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/rpc/client.h"

char *rpc_local_url(const char *name)
{
    return xasprintf("ipc://%s/run/%s.sock", paths_home(), name);
}

char *rpc_address(const char *url, int *folder)
{
    const char *path = text_after(url, "ipc://"), *name = path ? strrchr(path, '/') : NULL;
    *folder = -1;
    if (name && strlen(path) >= sizeof(((struct sockaddr_un){0}).sun_path)) {
        auto_free char *parent = xstrndup(path, (size_t)(name - path));
        *folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    return *folder < 0 ? xstrdup(url) : xasprintf("ipc:///proc/self/fd/%d%s", *folder, name);
}
