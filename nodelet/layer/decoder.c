#include "nodelet/layer/decoder.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

struct decoder {
    struct archive *archive;
    struct extent rest;
    bool opened, in_content;
    Cube__ArchivePiece piece;
    Cube__ArchiveMember member;
    Cube__ArchiveAttribute *attributes;
    uint8_t input[DECODER_CONTENT_MAX], output[DECODER_CONTENT_MAX];
};

static la_ssize_t read_input(struct archive *archive, void *context, const void **buffer)
{
    struct decoder *decoder = context;
    size_t size = MIN(decoder->rest.size, sizeof(decoder->input));
    if (!file_read_at(decoder->rest.fd, decoder->input, size, decoder->rest.offset)) {
        archive_set_error(archive, errno, "%s", strerror(errno));
        return -1;
    }
    decoder->rest.offset += size;
    decoder->rest.size -= size;
    *buffer = decoder->input;
    return (la_ssize_t)size;
}

struct decoder *decoder_new(const struct extent *extent)
{
    struct decoder *decoder = xnew(struct decoder);
    struct archive *archive = decoder->archive = archive_read_new();
    decoder->rest = *extent;
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    decoder->opened = archive_read_open(archive, decoder, NULL, read_input, NULL) == ARCHIVE_OK;
    return decoder;
}

static void forget_member(struct decoder *decoder)
{
    free(take_pointer(&decoder->attributes));
    free(decoder->member.attributes);
    cube__archive_member__init(&decoder->member);
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    forget_member(decoder);
    archive_read_free(decoder->archive);
    free(decoder);
}

static void list_attributes(struct decoder *decoder, struct archive_entry *entry)
{
    Cube__ArchiveMember *member = &decoder->member;
    size_t count = (size_t)archive_entry_xattr_reset(entry), size;
    decoder->attributes = xcalloc(count + 1, sizeof(*decoder->attributes));
    member->attributes = xcalloc(count + 1, sizeof(void *));
    const char *name;
    const void *value;
    while (member->n_attributes < count &&
           archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        Cube__ArchiveAttribute *attribute = &decoder->attributes[member->n_attributes];
        cube__archive_attribute__init(attribute);
        attribute->name = (char *)name;
        attribute->value = (ProtobufCBinaryData){size, (uint8_t *)value};
        member->attributes[member->n_attributes++] = attribute;
    }
}

static void describe(struct decoder *decoder, struct archive_entry *entry)
{
    forget_member(decoder);
    Cube__ArchiveMember *member = decoder->piece.member = &decoder->member;
    const char *shared = archive_entry_hardlink(entry);
    member->path = (char *)archive_entry_pathname(entry);
    member->is_hard_link = shared != NULL;
    member->target = (char *)(shared ?: archive_entry_symlink(entry) ?: "");
    member->mode = archive_entry_mode(entry);
    member->uid = archive_entry_uid(entry);
    member->gid = archive_entry_gid(entry);
    member->modified_s = archive_entry_mtime(entry);
    member->modified_ns = (uint32_t)archive_entry_mtime_nsec(entry);
    member->size = (uint64_t)archive_entry_size(entry);
    list_attributes(decoder, entry);
    decoder->in_content = !shared && archive_entry_filetype(entry) == AE_IFREG;
}

/* False on damage. */
static bool advance(struct decoder *decoder)
{
    la_ssize_t size = decoder->in_content ? archive_read_data(decoder->archive, decoder->output,
                                                              sizeof(decoder->output))
                                          : 0;
    if (size != 0) {
        decoder->piece.content = (ProtobufCBinaryData){(size_t)MAX(size, 0), decoder->output};
        return size > 0;
    }
    /* A name that is not ASCII gives a warning, and comes through as the bytes that it was. */
    struct archive_entry *entry;
    int status = archive_read_next_header(decoder->archive, &entry);
    if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !archive_entry_pathname(entry))
        return status == ARCHIVE_EOF;
    describe(decoder, entry);
    return true;
}

const Cube__ArchivePiece *decoder_next(struct decoder *decoder)
{
    Cube__ArchivePiece *piece = &decoder->piece;
    cube__archive_piece__init(piece);
    if (decoder->opened && advance(decoder)) {
        piece->inflated = (uint64_t)archive_filter_bytes(decoder->archive, 0);
        return piece;
    }
    const char *cause = archive_error_string(decoder->archive);
    piece->damage = (char *)(cause && *cause ? cause : "cut short");
    return piece;
}
