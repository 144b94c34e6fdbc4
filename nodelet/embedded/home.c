#include "nodelet/embedded/home.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/config/paths.h"
#include "common/loop/task.h"
#include "nodelet/machine/files.h"

static int home = -1;

static bool keep_none(const char *name)
{
    (void)name;
    return false;
}

bool home_seize(void)
{
    return flock(home, LOCK_EX | LOCK_NB) == 0;
}

bool home_open(struct error *err)
{
    if (!folder_make(paths_home(), 0700, err))
        return false;
    home = open(paths_home(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (home < 0)
        return error_from_errno(err, "open %s", paths_home());
    if (home_seize() &&
        !(files_sweep("machines", keep_none, err) && files_sweep("scratch", keep_none, err)))
        return false;
    return flock(home, LOCK_SH) == 0 || error_from_errno(err, "lock %s", paths_home());
}

static bool lock_work(void *fd, struct error *err)
{
    return flock(*(int *)fd, LOCK_EX) == 0 || error_from_errno(err, "wait for another run");
}

int home_lock_preparing(struct error *err)
{
    auto_free char *path = paths_in_home("preparing");
    auto_close int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        error_format_errno(err, "open %s", path);
    return fd >= 0 && task_offload(lock_work, &fd, err) ? take_fd(&fd) : -1;
}

char *home_make_scratch(struct error *err)
{
    auto_free char *parent = paths_in_home("node/scratch");
    auto_free char *path = xasprintf("%s/XXXXXX", parent);
    if (folder_make(parent, 0700, err) &&
        (mkdtemp(path) || error_from_errno(err, "make a folder in %s", parent)))
        return take_pointer(&path);
    return NULL;
}

static bool remove_work(void *path, struct error *err)
{
    return tree_remove(path, err);
}

bool home_discard(const char *path, struct error *err)
{
    auto_free char *scratch = home_make_scratch(err);
    if (!scratch)
        return false;
    auto_free char *aside = xasprintf("%s/discarded", scratch);
    if (rename(path, aside) < 0 && errno != ENOENT)
        return error_from_errno(err, "remove %s", path);
    return task_offload(remove_work, scratch, err);
}
