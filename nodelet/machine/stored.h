/* A message as a file that says which format it has, and shows when it is damaged. */
#pragma once

#include "common/base/message.h"
#include "proto/node_store.pb-c.h"

enum stored_kind {
    STORED_VOLATILE, /* atomic, but a power cut may lose or empty it */
    STORED_DURABLE,
};

/* Replaces FOLDER/NAME. Waits. */
bool stored_save(const char *folder, const char *name, const void *message, enum stored_kind kind,
                 struct error *err);
/* NULL with ERROR_NOT_FOUND if there is no such file, and with ERROR_CORRUPT if it is damaged or of
 * another version. The files are small, so this reads on the loop. */
void *stored_load(const char *folder, const char *name, const ProtobufCMessageDescriptor *type,
                  struct error *err);
