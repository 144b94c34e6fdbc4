#include "nodelet/service/mark.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/config/settings.h"
#include "nodelet/machine/stored.h"
#include "nodelet/sandbox/sandbox.h"

static Cube__HistoryMark *current;
/* Whether HOME/node/name holds the node's present id. */
static bool named;

/* The records of its sandboxes name it as it was, so they would be taken for stale copies. */
static bool check_name(struct error *err)
{
    auto_free char *path = paths_in_home("node/name");
    auto_free char *earlier = file_read(path, KIB, NULL, NULL);
    named = earlier && text_equal(earlier, settings()->id);
    return named || !earlier || sandbox_table()->count == 0 ||
           error_set(err, ERROR_CONFLICT,
                     "this node's sandboxes were made when it was named %s, and can be used only "
                     "under that name",
                     earlier);
}

void mark_load(void)
{
    auto_free char *folder = paths_in_home("node");
    struct error err;
    if (check_name(&err))
        current = stored_load(folder, "mark", &cube__history_mark__descriptor, &err);
    if (current || err.code == ERROR_NOT_FOUND)
        return;
    /* No scheduler knows this one, so none will delete anything. */
    log_warn("%s", err.message);
    Cube__HistoryMark unknown = CUBE__HISTORY_MARK__INIT;
    unknown.run = "unreadable";
    unknown.tick = 1;
    current = message_copy(&unknown);
}

Cube__HistoryMark *mark_current(void)
{
    return current;
}

void mark_take(const Cube__HistoryMark *mark)
{
    auto_free char *name = named ? NULL : paths_in_home("node/name");
    named = named || file_replace(name, settings()->id, strlen(settings()->id), 0600, NULL);
    if (!mark || !*mark->run ||
        (current && text_equal(current->run, mark->run) && current->tick == mark->tick))
        return;
    message_free(current);
    current = message_copy(mark);
    auto_free char *folder = paths_in_home("node");
    struct error err;
    if (!stored_save(folder, "mark", mark, STORED_DURABLE, &err))
        log_warn("%s", err.message);
}
