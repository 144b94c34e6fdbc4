/* What a tool gives back, kept to a size that a model can take. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

enum {
    OUTPUT_TEXT_MAX = 32 << 10, /* of one text */
    OUTPUT_IMAGE_MAX = 4 << 20, /* of all the images of a call, before base64 */
};

/* The start and the end of a text of any length. Zeroed is empty. */
struct clip {
    char head[OUTPUT_TEXT_MAX / 2], tail[OUTPUT_TEXT_MAX / 2];
    uint64_t size;
};

void clip_add(struct clip *clip, const void *data, size_t size);
void clip_add_text(struct clip *clip, const char *text);
/* Valid UTF-8 on the heap, with a note in place of what was left out. */
char *clip_text(const struct clip *clip);

/* A CallToolResult in the making. Zeroed is empty. */
struct output {
    json_t *content, *structured;
    size_t image_bytes;
    bool failed; /* the tool ran, and what it ran did not succeed */
};

void output_text(struct output *output, const char *format, ...) printf_like(2, 3);
/* Adds nothing for an empty clip. `label` goes before the text. */
void output_clip(struct output *output, const char *label, const struct clip *clip);
/* Both as structured content and as text. Takes over the object. */
void output_object(struct output *output, json_t *object);
/* The media type of a PNG, JPEG, GIF or WebP, by its first bytes, or NULL. */
const char *output_image_type(const void *data, size_t size);
/* An image, or else a note that says why not. */
void output_image(struct output *output, const void *data, size_t size);
/* The result. Leaves the output empty. */
json_t *output_finish(struct output *output);
