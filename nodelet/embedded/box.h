/* Named boxes. HOME/boxes/NAME holds a record (proto/box.proto) and the files: "upper" and "work"
 * for a container, and for a microVM "disk", a checkpoint with no memory. Whoever runs, copies or
 * removes a box holds a lock on its folder. A box appears and goes by one rename. */
#pragma once

#include "common/base/message.h"
#include "nodelet/machine/machine.h"
#include "proto/box.pb-c.h"
#include "proto/embedded.pb-c.h"

struct box {
    char *folder;
    int lock;
    Cube__StoredBox *record;
};

#define BOX_CLOSED ((struct box){.lock = -1})

/* All but box_list wait. */

/* Locks a box and reads its record: ERROR_NOT_FOUND if there is none, and ERROR_CONFLICT if another
 * process has it. Close it whatever the result. */
bool box_open(struct box *box, const char *name, struct error *err);
/* Makes a box with no files, and opens it. Sets the record's version and time. */
bool box_create(struct box *box, const char *name, Cube__StoredBox *record, struct error *err);
void box_close(struct box *box);

/* The checkpoint that a microVM starts from, on the heap; NULL before the first box_save_disk. */
char *box_disk(const struct box *box);
/* Replaces it with the files of the machine, which stays stopped. A failure keeps the old one. */
bool box_save_disk(const struct box *box, struct machine *machine, struct error *err);

/* A reply with `boxes`, for the caller to free. */
Cube__EmbeddedReply *box_list(void);
bool box_copy(const char *from, const char *to, struct error *err);
bool box_remove(const char *name, struct error *err);
/* Whether a container's box may lie over that root. One that cannot be read may. */
bool box_uses_root(const char *key);
