#include "nodelet/machine/stored.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/loop/task.h"

#define MAGIC "CUBN"

enum {
    FORMAT_VERSION = 1,
    STORED_SIZE_MAX = 64 << 20,
};

/* Little-endian. The message's wire form follows. */
struct header {
    char magic[4];
    uint32_t version;
    uint64_t checksum;
};

struct write {
    const char *path;
    const void *data;
    size_t size;
    enum stored_kind kind;
};

static bool write_work(void *argument, struct error *err)
{
    const struct write *write = argument;
    if (write->kind == STORED_DURABLE)
        return file_replace(write->path, write->data, write->size, 0600, err);
    return file_replace_volatile(write->path, write->data, write->size, 0600, err);
}

bool stored_save(const char *folder, const char *name, const void *message, enum stored_kind kind,
                 struct error *err)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    auto_free struct header *header = xmalloc(sizeof *header + size);
    protobuf_c_message_pack(message, (uint8_t *)(header + 1));
    *header = (struct header){MAGIC, htole32(FORMAT_VERSION), htole64(XXH64(header + 1, size, 0))};
    auto_free char *path = xasprintf("%s/%s", folder, name);
    return task_offload(write_work, &(struct write){path, header, sizeof *header + size, kind},
                        err);
}

static bool check(const char *path, const struct header *header, size_t size, struct error *err)
{
    if (size < sizeof *header || memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return error_set(err, ERROR_CORRUPT, "%s is damaged: it has no header", path);
    if (le32toh(header->version) != FORMAT_VERSION)
        return error_set(err, ERROR_CORRUPT, "%s has format version %u, and this release reads %d",
                         path, le32toh(header->version), FORMAT_VERSION);
    if (le64toh(header->checksum) != XXH64(header + 1, size - sizeof *header, 0))
        return error_set(err, ERROR_CORRUPT, "%s is damaged: its checksum is wrong", path);
    return true;
}

void *stored_load(const char *folder, const char *name, const ProtobufCMessageDescriptor *type,
                  struct error *err)
{
    auto_free char *path = xasprintf("%s/%s", folder, name);
    if (!file_exists(path)) {
        error_format(err, ERROR_NOT_FOUND, "%s is missing", path);
        return NULL;
    }
    size_t size;
    auto_free struct header *header = (void *)file_read(path, STORED_SIZE_MAX, &size, err);
    if (!header || !check(path, header, size, err))
        return NULL;
    void *message = message_unpack(type, header + 1, size - sizeof *header);
    if (!message)
        error_format(err, ERROR_CORRUPT, "%s does not hold a %s", path, type->short_name);
    return message;
}
