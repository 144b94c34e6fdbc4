#include "nodelet/service/mark.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/machine/stored.h"

static Cube__HistoryMark *current;

void mark_load(void)
{
    auto_free char *folder = paths_in_home("node");
    struct error err;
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
