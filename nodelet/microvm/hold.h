/* What a VMM still holds of the files that it was handed. A file's room is not free while it is
 * open or mapped, so one that is held keeps a name in the machine's folder, where it can be
 * counted. Everything here blocks. */
#pragma once

#include "common/base/error.h"

enum hold {
    HOLD_NONE,
    HOLD_WRITTEN,
    HOLD_LENT,
};

/* False too if the file system cannot tell. */
bool hold_has_no_writer(int fd);
/* Marks a read-only descriptor, before it goes to the VMM of the machine in `folder`. */
bool hold_mark_lent(int fd, const char *folder, struct error *err);

/* Before a file loses its name: gives it another if it is held. */
void hold_set_aside(const char *folder, const char *path);
/* How the file of that name was held when it was set aside, if it was. */
enum hold hold_of_name(const char *name);
/* Removes such a file if it has been let go. */
void hold_review(const char *folder, const char *name);
