#include "guest/agent/file/path.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

static bool append_parts(char out[PATH_MAX], size_t *used, const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 0 || (length == 1 && *path == '.'))
            continue;
        if (*used + 1 + length >= PATH_MAX)
            return false;
        out[(*used)++] = '/';
        memcpy(out + *used, path, length);
        *used += length;
    }
    return true;
}

bool path_resolve(const char *path, const char *home, const char *directory, char out[PATH_MAX],
                  struct error *err)
{
    if (!*path)
        path = directory;
    bool absolute = path[0] == '/';
    if (path[0] == '~') {
        if (path[1] && path[1] != '/')
            return error_set(err, ERROR_INVALID, "cannot expand '%s': only ~ and ~/ are", path);
        path++;
    }
    size_t used = 0;
    if (!(absolute || append_parts(out, &used, home)) || !append_parts(out, &used, path))
        return error_set(err, ERROR_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
    if (used == 0)
        out[used++] = '/';
    out[used] = '\0';
    return true;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

char *path_child(const char *folder, const char *name)
{
    return xasprintf("%s%s%s", folder, !*folder || text_ends_with(folder, "/") ? "" : "/", name);
}

char *path_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash != path ? xstrndup(path, (size_t)(slash - path)) : xstrdup("/");
}

static bool make_folder(const char *path, const struct account *owner, struct error *err)
{
    struct stat status;
    if (mkdir(path, 0755) == 0)
        return chown(path, owner->uid, owner->gid) == 0 ||
               path_error(err, "set the owner of", path);
    int cause = errno;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ||
               error_set(err, ERROR_INVALID, "path is a file, not a directory: %s", path);
    errno = cause;
    return path_error(err, "make the directory", path);
}

bool path_make_folders(const char *path, const struct account *owner, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return true;
    auto_free char *partial = xstrdup(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!make_folder(partial, owner, err))
            return false;
        *slash = '/';
    }
    return make_folder(partial, owner, err);
}

void path_format_error(struct error *err, const char *action, const char *path)
{
    int cause = errno;
    error_format_errno(err, "cannot %s '%.700s'", action, path);
    if (!err)
        return;
    switch (cause) {
    case ENOENT:
        err->code = ERROR_NOT_FOUND;
        break;
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case ENOTEMPTY:
    case EINVAL:
        err->code = ERROR_INVALID;
        break;
    case EACCES:
    case EPERM:
    case EROFS:
        err->code = ERROR_FORBIDDEN;
        break;
    default:
        break;
    }
}
