#include "api-gw/mcp/output.h"

#include <inttypes.h>
#include <stdarg.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"

enum {
    HALF = OUTPUT_TEXT_MAX / 2,
    UTF8_TRAILERS_MAX = 3,
};

void clip_add(struct clip *clip, const void *data, size_t size)
{
    /* The tail is a ring. A NUL becomes a byte that is not UTF-8, and so U+FFFD. */
    for (const char *byte = data; size > 0; byte++, size--, clip->size++)
        (clip->size < HALF ? clip->head : clip->tail)[clip->size % HALF] = *byte ? *byte : '\xff';
}

void clip_add_text(struct clip *clip, const char *text)
{
    clip_add(clip, text, strlen(text));
}

static bool is_trailer(char byte)
{
    return (byte & 0xc0) == 0x80;
}

char *clip_text(const struct clip *clip)
{
    auto_free char *kept = xmalloc(OUTPUT_TEXT_MAX);
    size_t oldest = clip->size > OUTPUT_TEXT_MAX ? clip->size % HALF : 0;
    char *tail = mempcpy(kept, clip->head, HALF);
    memcpy(mempcpy(tail, clip->tail + oldest, HALF - oldest), clip->tail, oldest);
    if (clip->size <= OUTPUT_TEXT_MAX)
        return text_to_utf8(kept, clip->size);

    /* Neither cut may split a character. */
    size_t head_size = HALF - 1, skipped = 0;
    while (head_size > HALF - 1 - UTF8_TRAILERS_MAX && is_trailer(kept[head_size]))
        head_size--;
    while (skipped < UTF8_TRAILERS_MAX && is_trailer(tail[skipped]))
        skipped++;
    auto_free char *start = text_to_utf8(kept, head_size);
    auto_free char *end = text_to_utf8(tail + skipped, HALF - skipped);
    return xasprintf("%s\n[%" PRIu64 " of %" PRIu64 " bytes are cut here]\n%s", start,
                     clip->size - head_size - (HALF - skipped), clip->size, end);
}

static void append(struct output *output, json_t *block)
{
    if (!output->content)
        output->content = json_array();
    json_array_append_new(output->content, block);
}

void output_text(struct output *output, const char *format, ...)
{
    auto_free char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    append(output, json_pack("{ss so}", "type", "text", "text", json_text(text)));
}

void output_clip(struct output *output, const char *label, const struct clip *clip)
{
    auto_free char *text = clip_text(clip);
    if (*text)
        output_text(output, "%s%s", label, text);
}

void output_object(struct output *output, json_t *object)
{
    auto_free char *text = json_dumps(object, JSON_COMPACT);
    output_text(output, "%s", text);
    json_decref(output->structured);
    output->structured = object;
}

const char *output_image_type(const void *data, size_t size)
{
    static const struct {
        const char *type, *mark;
        size_t offset;
    } kinds[] = {
        {"image/png", "\x89PNG\r\n\x1a\n", 0},
        {"image/jpeg", "\xff\xd8\xff", 0},
        {"image/gif", "GIF87a", 0},
        {"image/gif", "GIF89a", 0},
        {"image/webp", "WEBPVP8", 8},
    };
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        size_t length = strlen(kinds[i].mark);
        if (size >= kinds[i].offset + length &&
            memcmp((const char *)data + kinds[i].offset, kinds[i].mark, length) == 0)
            return kinds[i].type;
    }
    return NULL;
}

void output_image(struct output *output, const void *data, size_t size)
{
    const char *type = output_image_type(data, size);
    if (!type) {
        output_text(output, "[an image is left out: it is not a PNG, JPEG, GIF or WebP]");
    } else if (size > OUTPUT_IMAGE_MAX - output->image_bytes) {
        output_text(output, "[an image is left out: a call gives at most %d MiB of them]",
                    OUTPUT_IMAGE_MAX >> 20);
    } else {
        auto_free char *encoded = xmalloc(BASE64_SIZE(size));
        base64_encode(encoded, data, size);
        output->image_bytes += size;
        append(output, json_pack("{ss ss ss}", "type", "image", "mimeType", type, "data", encoded));
    }
}

json_t *output_finish(struct output *output)
{
    if (!output->content)
        output_text(output, "[no output]");
    json_t *result = json_pack("{so so* sb}", "content", output->content, "structuredContent",
                               output->structured, "isError", output->failed);
    *output = (struct output){0};
    return result;
}
