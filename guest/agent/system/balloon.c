#include "guest/agent/system/balloon.h"

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define DRIVER "/sys/bus/virtio/drivers/virtio_balloon"

static char device[32];

bool balloon_hold_back(struct error *err)
{
    auto_closedir DIR *bound = opendir(DRIVER);
    for (struct dirent *entry; bound && (entry = readdir(bound));)
        if (text_after(entry->d_name, "virtio"))
            text_copy(device, sizeof device, entry->d_name);
    return !*device || file_write_setting(DRIVER "/unbind", device, err);
}

bool balloon_start(struct error *err)
{
    char link[sizeof DRIVER + sizeof device];
    text_format(link, sizeof link, DRIVER "/%s", device);
    return !*device || file_exists(link) || file_write_setting(DRIVER "/bind", device, err);
}
