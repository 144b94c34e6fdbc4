#include "guest/agent/file/tar_reader.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

struct extension {
    char *text;
    size_t size;
};

struct tar_reader {
    const struct tar_handler *handler;
    void *context;
    struct tar_header header;
    size_t header_used;
    uint64_t content_left, padding_left;
    /* They apply to the next member. `filling` is the one being read, if any. */
    struct extension pax, global, long_path, long_target, *filling;
    struct tar_member member;
    char short_path[TAR_BLOCK], short_target[TAR_BLOCK];
    bool ended;
};

struct tar_reader *tar_reader_new(const struct tar_handler *handler, void *context)
{
    struct tar_reader *reader = xnew(struct tar_reader);
    reader->handler = handler;
    reader->context = context;
    return reader;
}

static void forget_extensions(struct tar_reader *reader)
{
    struct extension *all[] = {&reader->pax, &reader->global, &reader->long_path,
                               &reader->long_target};
    for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
        free(all[i]->text);
        *all[i] = (struct extension){0};
    }
}

void tar_reader_free(struct tar_reader *reader)
{
    forget_extensions(reader);
    free(reader);
}

/* Octal, or GNU's base 256 if the top bit is set. */
static uint64_t number(const char *field, size_t size)
{
    uint64_t value = 0;
    if (field[0] & 0x80) {
        for (size_t i = 1; i < size; i++)
            value = value << 8 | (uint8_t)field[i];
        return value;
    }
    size_t i = 0;
    while (i < size && field[i] == ' ')
        i++;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
        value = value << 3 | (uint64_t)(field[i] - '0');
    return value;
}

#define FIELD(header, name) number((header)->name, sizeof((header)->name))

static void apply_record(struct tar_member *member, const char *key, const char *value, size_t size)
{
    const struct {
        const char *key;
        uint64_t *field;
    } numbers[] = {{"uid", &member->uid},
                   {"gid", &member->gid},
                   {"size", &member->size},
                   {"mtime", &member->mtime}};
    const char *xattr = text_after(key, TAR_XATTR_PREFIX);
    if (xattr && member->xattr_count < TAR_XATTRS_MAX)
        member->xattrs[member->xattr_count++] = (struct tar_xattr){xattr, value, size};
    else if (text_equal(key, "path"))
        member->path = value;
    else if (text_equal(key, "linkpath"))
        member->target = value;
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (text_equal(key, numbers[i].key))
            *numbers[i].field = strtoull(value, NULL, 10);
}

/* Each record is "LENGTH KEY=VALUE\n". They are cut up in place. */
static bool apply_pax(struct tar_member *member, const struct extension *pax, struct error *err)
{
    for (size_t at = 0, length; at < pax->size; at += length) {
        char *record = pax->text + at, *space;
        length = strtoull(record, &space, 10);
        size_t digits = (size_t)(space - record);
        bool framed = digits > 0 && *space == ' ' && length > digits + 1 &&
                      length <= pax->size - at && record[length - 1] == '\n';
        char *equals = framed ? memchr(space, '=', length - digits) : NULL;
        if (!equals)
            return error_set(err, ERROR_INVALID, "the archive has a malformed pax record");
        *equals = record[length - 1] = '\0';
        apply_record(member, space + 1, equals + 1, (size_t)(record + length - 2 - equals));
    }
    return true;
}

static bool begin_member(struct tar_reader *reader, struct error *err)
{
    const struct tar_header *header = &reader->header;
    /* GNU's format has other fields where POSIX has the prefix. */
    bool prefixed = memcmp(header->magic, "ustar", sizeof(header->magic)) == 0 && header->prefix[0];
    text_format(reader->short_path, sizeof(reader->short_path), "%.*s%s%.*s",
                prefixed ? (int)sizeof(header->prefix) : 0, header->prefix, prefixed ? "/" : "",
                (int)sizeof(header->name), header->name);
    text_format(reader->short_target, sizeof(reader->short_target), "%.*s",
                (int)sizeof(header->target), header->target);
    struct tar_member *member = &reader->member;
    *member = (struct tar_member){
        .path = reader->long_path.text ? reader->long_path.text : reader->short_path,
        .target = reader->long_target.text ? reader->long_target.text : reader->short_target,
        .type = header->type ? header->type : TAR_FILE,
        .mode = FIELD(header, mode) & 07777,
        .uid = FIELD(header, uid),
        .gid = FIELD(header, gid),
        .size = FIELD(header, size),
        .mtime = FIELD(header, mtime),
    };
    if (!apply_pax(member, &reader->pax, err))
        return false;
    if (member->type >= TAR_HARD_LINK && member->type <= TAR_FIFO)
        member->size = 0;
    reader->content_left = member->size;
    return reader->handler->begin(member, reader->context, err);
}

static struct extension *extension_for(struct tar_reader *reader, char type)
{
    switch (type) {
    case TAR_PAX:
        return &reader->pax;
    case TAR_PAX_GLOBAL:
        return &reader->global;
    case TAR_GNU_PATH:
        return &reader->long_path;
    case TAR_GNU_TARGET:
        return &reader->long_target;
    default:
        return NULL;
    }
}

static bool end_content(struct tar_reader *reader, struct error *err)
{
    if (take_pointer(&reader->filling))
        return true;
    bool handled = reader->handler->end(&reader->member, reader->context, err);
    forget_extensions(reader);
    return handled;
}

static bool take_header(struct tar_reader *reader, struct error *err)
{
    static const struct tar_header zeros;
    const struct tar_header *header = &reader->header;
    reader->header_used = 0;
    reader->ended = memcmp(header, &zeros, sizeof(zeros)) == 0;
    if (reader->ended)
        return true;
    if (FIELD(header, checksum) != tar_checksum(header))
        return error_set(err, ERROR_INVALID, "the archive is damaged, or is not a tar archive");

    reader->filling = extension_for(reader, header->type);
    if (reader->filling) {
        reader->content_left = FIELD(header, size);
        if (reader->content_left > TAR_EXTENSION_MAX)
            return error_set(err, ERROR_INVALID, "the archive has a header of more than %d bytes",
                             TAR_EXTENSION_MAX);
        free(reader->filling->text);
        *reader->filling = (struct extension){.text = xcalloc(reader->content_left + 1, 1)};
    } else if (!begin_member(reader, err)) {
        return false;
    }
    reader->padding_left = tar_padding(reader->content_left);
    return reader->content_left > 0 || end_content(reader, err);
}

static bool take_content(struct tar_reader *reader, const char *data, size_t size,
                         struct error *err)
{
    if (reader->filling) {
        memcpy(reader->filling->text + reader->filling->size, data, size);
        reader->filling->size += size;
    } else if (!reader->handler->content(data, size, reader->context, err)) {
        return false;
    }
    reader->content_left -= size;
    return reader->content_left > 0 || end_content(reader, err);
}

bool tar_reader_feed(struct tar_reader *reader, const void *data, size_t size, struct error *err)
{
    for (size_t done = 0, count; done < size && !reader->ended; done += count) {
        const char *next = (const char *)data + done;
        if (reader->content_left > 0) {
            count = MIN(size - done, reader->content_left);
            if (!take_content(reader, next, count, err))
                return false;
        } else if (reader->padding_left > 0) {
            count = MIN(size - done, reader->padding_left);
            reader->padding_left -= count;
        } else {
            count = MIN(size - done, TAR_BLOCK - reader->header_used);
            memcpy((char *)&reader->header + reader->header_used, next, count);
            reader->header_used += count;
            if (reader->header_used == TAR_BLOCK && !take_header(reader, err))
                return false;
        }
    }
    return true;
}

bool tar_reader_finish(const struct tar_reader *reader, struct error *err)
{
    return (reader->header_used == 0 && reader->content_left == 0) ||
           error_set(err, ERROR_INVALID, "the archive is cut short");
}
