#include "nodelet/sandbox/deaths.h"

#include "common/base/message.h"
#include "common/base/text.h"

enum {
    DEATHS_MAX = 4096
};

static Cube__NodeDeath *deaths[DEATHS_MAX];
static size_t death_count;
static struct task_signal added;

void deaths_add(const char *sandbox_id, const char *reason, int64_t ended_at)
{
    if (death_count == DEATHS_MAX)
        return;
    Cube__NodeDeath death = CUBE__NODE_DEATH__INIT;
    death.sandbox_id = (char *)sandbox_id;
    death.reason = (char *)reason;
    death.ended_at = ended_at;
    deaths[death_count++] = message_copy(&death);
    task_signal_notify(&added);
}

Cube__NodeDeath **deaths_list(size_t *count)
{
    *count = death_count;
    return deaths;
}

void deaths_forget(size_t count)
{
    for (size_t i = 0; i < count; i++)
        message_free(deaths[i]);
    death_count -= count;
    memmove(deaths, deaths + count, death_count * sizeof(Cube__NodeDeath *));
}

bool deaths_await(int64_t timeout_ms)
{
    return death_count > 0 || task_signal_wait(&added, timeout_ms);
}
