/* The sealed files of a machine or a checkpoint, and the record that lists them. Folders share a
 * file by hard links, so it goes when the last folder that needs it does. Everything here blocks
 * and is safe on a worker thread. */
#pragma once

#include <limits.h>

#include "common/base/message.h"
#include "proto/microvm.pb-c.h"

enum file_kind {
    FILE_IMAGE,
    FILE_DISK,
    FILE_MEMORY,
    FILE_KIND_COUNT
};

/* One of a record's lists. */
struct file_list {
    Cube__MicrovmFile **files;
    size_t count;
};

/* Records and their files are messages, freed with message_free. */
Cube__MicrovmRecord *record_new(void);
Cube__MicrovmFile *record_file_new(uint64_t id);
uint64_t record_random_id(void);

struct file_list record_list(const Cube__MicrovmRecord *record, enum file_kind kind);
/* NULL if it is not listed. */
Cube__MicrovmFile *record_find(const Cube__MicrovmRecord *record, enum file_kind kind, uint64_t id);

/* Returns `path`. */
char *record_path(char path[PATH_MAX], const char *folder, enum file_kind kind, uint64_t id);
/* Opens a file to read, or makes an empty one to write. -1 on failure. */
int record_open(const char *folder, enum file_kind kind, uint64_t id, struct error *err);
int record_create(const char *folder, enum file_kind kind, uint64_t id, struct error *err);
/* Opens a disk layer for the VMM of the machine in `folder` to read. */
int record_lend(const char *folder, uint64_t id, struct error *err);

/* A record is stored under a version and a checksum. NULL, with ERROR_CORRUPT, if either is off. */
Cube__MicrovmRecord *record_load(const char *folder, struct error *err);
bool record_save(const Cube__MicrovmRecord *record, const char *folder, bool durable,
                 struct error *err);

/* Syncs a file and notes its size and checksum. A layer that anyone can still write to is first
 * replaced by a copy. */
bool record_store_file(Cube__MicrovmFile *file, enum file_kind kind, const char *folder,
                       struct error *err);
/* Does so for each that is not yet stored, and adds their sizes to `added`. */
bool record_store(Cube__MicrovmRecord *record, const char *folder, uint64_t *added,
                  struct error *err);
/* The size of the disk and memory layers that a folder's record lists. */
bool record_measure(const char *folder, uint64_t *size, struct error *err);
/* Checks every file. One that this process has already checked, and that has not been written
 * since, is not read again. */
bool record_verify(const Cube__MicrovmRecord *record, const char *folder, struct error *err);

/* Gives `to` a name for the file `from`. */
bool record_link_file(const char *from, const char *to, struct error *err);
/* Gives the folder `to` every file. */
bool record_link(const Cube__MicrovmRecord *record, const char *from, const char *to,
                 struct error *err);
/* Removes a layer. One that the VMM still holds is only set aside (hold.h). */
void record_remove_file(const char *folder, enum file_kind kind, uint64_t id);
/* Does so for those that are neither listed nor the disk's top, and those set aside earlier. */
void record_sweep(const Cube__MicrovmRecord *record, const char *folder, uint64_t disk_top);

struct record_strays {
    size_t unlisted; /* with the top, and those that were set aside for having a writer */
    size_t lent;     /* set aside because the VMM still reads them */
};

struct record_strays record_count_strays(const Cube__MicrovmRecord *record, const char *folder);
