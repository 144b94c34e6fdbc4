#include "tests/fuzz.d/target.h"

/* Each list ends with an empty target. */
extern const struct fuzz_target device_targets[], machine_targets[], http_targets[],
    archive_targets[], network_targets[], text_targets[], cluster_targets[], api_targets[],
    mcp_targets[], peer_targets[];

const struct fuzz_target *fuzz_target_at(size_t index)
{
    static const struct fuzz_target *const lists[] = {
        device_targets, machine_targets, http_targets, archive_targets, network_targets,
        text_targets,   cluster_targets, api_targets,  mcp_targets,     peer_targets,
    };
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        for (const struct fuzz_target *target = lists[i]; target->name; target++)
            if (index-- == 0)
                return target;
    return NULL;
}
