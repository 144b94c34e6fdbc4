/* A plugin for a CRIU that restores. The nodelet carries it as bytes.
 *
 * CRIU makes the container's user namespace, whose use of inotify and the like the kernel counts
 * against the maker's effective user. If that were root, one sandbox could use up the host's. CRIU
 * must start as root, so this changes the user once it has. */
#include <linux/securebits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nodelet/container/criu_helper.h"

/* CRIU forks its own helpers, which must be root. It clones what it restores. */
static void be_root(void)
{
    (void)!setresuid(0, 0, 0);
}

__attribute__((constructor)) static void become_maker(void)
{
    const char *text = getenv(CRIU_MAKER_VARIABLE);
    uid_t maker = text ? (uid_t)strtoul(text, NULL, 10) : 0;
    /* libnftables ends a process whose real and effective users differ. */
    if (!maker || prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 ||
        setresuid(maker, maker, 0) < 0 || pthread_atfork(NULL, NULL, be_root) != 0)
        _exit(1);
    /* The change of user took its files in /proc from it. */
    prctl(PR_SET_DUMPABLE, 1);
}
