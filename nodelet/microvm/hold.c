#include "nodelet/microvm/hold.h"

#include <errno.h>
#include <fcntl.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"

static const char *const prefixes[] = {[HOLD_WRITTEN] = "written-", [HOLD_LENT] = "lent-"};

/* The kernel refuses this lease on a file that anyone has open for writing. */
bool hold_has_no_writer(int fd)
{
    return fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

/* The mark is a lock that lasts as long as the open file, and that a jailed VMM cannot lift.
 * Machines share layers, so each has a byte of its own. */
static struct flock mark_of(const char *folder, short type)
{
    const char *machine = basename(folder);
    off_t byte = (off_t)(XXH3_64bits(machine, strlen(machine)) >> 2);
    return (struct flock){.l_type = type, .l_start = byte, .l_len = 1};
}

bool hold_mark_lent(int fd, const char *folder, struct error *err)
{
    struct flock mark = mark_of(folder, F_RDLCK);
    return fcntl(fd, F_OFD_SETLK, &mark) == 0 || error_from_errno(err, "lock a disk layer");
}

static enum hold find_hold(const char *folder, const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && !hold_has_no_writer(fd) && errno == EAGAIN)
        return HOLD_WRITTEN;
    struct flock mark = mark_of(folder, F_WRLCK);
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &mark) == 0 && mark.l_type != F_UNLCK ? HOLD_LENT
                                                                                   : HOLD_NONE;
}

void hold_set_aside(const char *folder, const char *path)
{
    enum hold hold = find_hold(folder, path);
    if (hold == HOLD_NONE)
        return;
    char suffix[17];
    random_hex(suffix, sizeof(suffix));
    auto_free char *aside = xasprintf("%s/%s%s", folder, prefixes[hold], suffix);
    if (link(path, aside) < 0)
        log_warn("set %s aside: %m", path);
}

enum hold hold_of_name(const char *name)
{
    return text_after(name, prefixes[HOLD_WRITTEN]) ? HOLD_WRITTEN
           : text_after(name, prefixes[HOLD_LENT])  ? HOLD_LENT
                                                    : HOLD_NONE;
}

void hold_review(const char *folder, const char *name)
{
    if (hold_of_name(name) == HOLD_NONE)
        return;
    auto_free char *path = xasprintf("%s/%s", folder, name);
    if (find_hold(folder, path) == HOLD_NONE)
        unlink(path);
}
