#include "nodelet/embedded/subordinate.h"

#include <fcntl.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/loop/process.h"

enum {
    TABLE_SIZE_MAX = 64 << 20,
    NUMBER_SIZE = 24,
    WORDS_MAX = 4 + 3 * SUBORDINATE_RANGES_MAX,
};

static const struct kind {
    const char *table, *program;
} kinds[] = {{"/etc/subuid", "newuidmap"}, {"/etc/subgid", "newgidmap"}};

int64_t subordinate_find(const char *text, const char *name, uid_t uid, int64_t wanted,
                         struct subordinate_ranges *found)
{
    auto_free char *copy = xstrdup(text);
    int64_t total = 0;
    found->count = 0;
    for (char *rest = copy, *line;
         total < wanted && found->count < SUBORDINATE_RANGES_MAX && (line = strsep(&rest, "\n"));) {
        const char *owner = strsep(&line, ":"), *start = strsep(&line, ":");
        int64_t first, count;
        if (!line || !(text_equal(owner, name) || text_to_int(owner, uid, uid, &first)) ||
            !text_to_int(start, 1, UINT32_MAX - 1, &first) ||
            !text_to_int(text_trim(line), 1, UINT32_MAX - first, &count))
            continue;
        found->ranges[found->count].first = first;
        total += found->ranges[found->count++].count = MIN(count, wanted - total);
    }
    return total;
}

/* A static program cannot ask a directory service. The mapping programs check the claim anyway. */
static char *own_name(void)
{
    auto_free char *accounts = file_read("/etc/passwd", TABLE_SIZE_MAX, NULL, NULL);
    for (char *rest = accounts, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, ":");
        int64_t uid;
        if (strsep(&line, ":") && line && text_to_int(strsep(&line, ":"), 0, UINT32_MAX, &uid) &&
            uid == geteuid())
            return xstrdup(name);
    }
    return getenv("USER") ? xstrdup(getenv("USER")) : xasprintf("%u", geteuid());
}

static pid_t start_mapping(const struct kind *kind, const char *name, uint32_t own, pid_t child,
                           int errors, struct error *err)
{
    auto_free char *table = file_read(kind->table, TABLE_SIZE_MAX, NULL, NULL);
    struct subordinate_ranges found;
    int64_t total = subordinate_find(table ? table : "", name, geteuid(), ROOTLESS_JAIL_ID, &found);
    if (total < ROOTLESS_JAIL_ID) {
        error_format(err, ERROR_UNSUPPORTED,
                     "%s gives %s %lld subordinate ids, and a sandbox needs %d; as root, with a "
                     "range that nobody has: usermod --add-subuids 1000000-1065535 --add-subgids "
                     "1000000-1065535 %s",
                     kind->table, name, (long long)total, ROOTLESS_JAIL_ID, name);
        return -1;
    }
    int64_t numbers[WORDS_MAX] = {child, 0, own, 1};
    size_t count = 4;
    for (int64_t i = 0, inside = 1; i < (int64_t)found.count; inside += found.ranges[i++].count) {
        numbers[count++] = inside;
        numbers[count++] = found.ranges[i].first;
        numbers[count++] = found.ranges[i].count;
    }
    char words[WORDS_MAX][NUMBER_SIZE];
    const char *argv[WORDS_MAX + 2] = {kind->program};
    for (size_t i = 0; i < count; i++) {
        text_format(words[i], NUMBER_SIZE, "%lld", (long long)numbers[i]);
        argv[i + 1] = words[i];
    }
    struct error cause;
    pid_t pid = process_start(argv, &(struct process_options){.errors = errors}, &cause);
    if (pid < 0)
        error_format(err, ERROR_UNSUPPORTED, "%s; install the package uidmap", cause.message);
    return pid;
}

/* The two programs run side by side, since they are a good part of a start. */
bool subordinate_give(pid_t child, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_from_errno(err, "make a pipe");
    auto_close int reader = ends[0];
    auto_close int writer = ends[1];
    auto_free char *name = own_name();
    pid_t users = start_mapping(&kinds[0], name, geteuid(), child, writer, err);
    pid_t groups = users < 0 ? -1 : start_mapping(&kinds[1], name, getegid(), child, writer, err);
    int statuses[2] = {0};
    if (users >= 0)
        process_wait(users, TASK_FOREVER, &statuses[0]);
    if (groups < 0)
        return false;
    process_wait(groups, TASK_FOREVER, &statuses[1]);
    if (statuses[0] == 0 && statuses[1] == 0)
        return true;
    char said[ERROR_MESSAGE_MAX / 2] = "";
    (void)!read(reader, said, sizeof(said) - 1);
    said[strcspn(said, "\n")] = '\0';
    return error_set(err, ERROR_UNSUPPORTED,
                     "your subordinate ids cannot be used (%s); newuidmap and newgidmap must be "
                     "able to gain privileges, which NoNewPrivileges and a nosuid /usr forbid",
                     said);
}
