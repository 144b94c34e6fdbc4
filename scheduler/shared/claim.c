#include "scheduler/shared/claim.h"

#include "common/base/alloc.h"
#include "common/base/table.h"

struct claim {
    char *name;
    struct task_mutex lock;
    size_t references;
};

static struct table claims;

struct claim *claim_take(const char *kind, const char *id)
{
    auto_free char *name = xasprintf("%s/%s", kind, id);
    struct claim *claim = table_get(&claims, name);
    if (!claim) {
        claim = xnew(struct claim);
        table_put(&claims, name, claim);
        claim->name = take_pointer(&name);
    }
    claim->references++;
    task_mutex_lock(&claim->lock);
    return claim;
}

bool claim_is_taken(const char *kind, const char *id)
{
    auto_free char *name = xasprintf("%s/%s", kind, id);
    return table_get(&claims, name) != NULL;
}

void claim_drop(struct claim **held)
{
    struct claim *claim = take_pointer(held);
    if (!claim)
        return;
    task_mutex_unlock(&claim->lock);
    if (--claim->references > 0)
        return;
    table_remove(&claims, claim->name);
    free(claim->name);
    free(claim);
}
