#include "scheduler/team/storage.h"

#include "scheduler/sandbox/usage.h"
#include "scheduler/store/store.h"
#include "scheduler/team/team.h"

static int64_t to_mib(uint64_t bytes)
{
    return (int64_t)((bytes + MIB - 1) / MIB);
}

static bool read_bytes(const char *team, uint64_t *bytes, struct error *err)
{
    int64_t stored;
    if (!store_read_int(SQL("SELECT (SELECT total(size_bytes) FROM checkpoints WHERE team = ?1) +"
                            " (SELECT total(size_bytes) FROM templates t JOIN template_builds b"
                            "  ON b.template = t.id WHERE team = ?1 AND b.id IN ("
                            "    SELECT build FROM template_tags WHERE template = t.id)) +"
                            " (SELECT total(size_mib) * 1048576 FROM volumes WHERE team = ?1 AND "
                            "name NOT NULL)",
                            team),
                        &stored, err))
        return false;
    *bytes = (uint64_t)(stored + usage_of_team(team).paused_bytes);
    return true;
}

bool storage_used(const char *team, int64_t *mib, struct error *err)
{
    uint64_t bytes;
    if (!read_bytes(team, &bytes, err))
        return false;
    *mib = to_mib(bytes);
    return true;
}

bool storage_check(const char *name, uint64_t more, struct error *err)
{
    const Cube__Team *team = team_find(name, err);
    if (!team || team->quota->storage_mib == 0)
        return team != NULL;
    intmax_t limit = team->quota->storage_mib;
    uint64_t used;
    if (!read_bytes(name, &used, err))
        return false;
    if (used + MAX(more, 1) <= (uint64_t)limit * MIB)
        return true;
    if (more == 0)
        return error_set(err, ERROR_QUOTA, "team %s has a quota of %jd MiB of storage: %jd in use",
                         name, limit, (intmax_t)to_mib(used));
    return error_set(err, ERROR_QUOTA,
                     "team %s has a quota of %jd MiB of storage: %jd in use, %jd more needed", name,
                     limit, (intmax_t)to_mib(used), (intmax_t)to_mib(more));
}
