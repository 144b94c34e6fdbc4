/* The templates that this node can start: finished builds, kept in HOME/node/templates/ID, and the
 * built-ins. A template never changes; a rebuild makes another, with another id.
 *
 * Layers are uncompressed erofs images, a multiple of 2 MiB long, in overlayfs's form for
 * `userxattr`. They are shared by hard links, so a template may be removed while machines that
 * linked its layers go on. */
#pragma once

#include "common/template/builtin.h"

enum {
    /* A build merges layers to stay within this: each costs a microVM a device. */
    TEMPLATE_LAYERS_MAX = 8
};

struct template_info {
    char *id;
    /* Names this content, and is safe as a file name. A built-in keeps its id when it is made again
     * and gets a new key, so this is what pools and snapshots go by. */
    char *key;
    /* Paths, the lowest first. */
    char *layers[TEMPLATE_LAYERS_MAX];
    size_t layer_count;
    /* Its environment, user, commands, resources (never NULL or zero) and pool size. */
    Cube__TemplateManifest *manifest;
};

/* `id` is a build's id or a built-in's name. Reads one small file, and does not wait. NULL with
 * ERROR_NOT_FOUND if the node has no such template. */
struct template_info *template_open(const char *id, struct error *err);
/* Takes NULL. */
void template_close(struct template_info *info);

static inline void cleanup_template(struct template_info **info)
{
    template_close(*info);
}

#define auto_template auto_cleanup(cleanup_template)

/* Calls `visit` with the id of each finished build. It may wait. */
void template_each(void (*visit)(const char *id, void *context), void *context);

/* Makes a template of these layers, durably and all at once. `scratch` is a folder on the same file
 * system, for the caller to remove. Waits. */
bool template_add(const char *id, const Cube__TemplateManifest *manifest, char *const *layers,
                  const char *scratch, struct error *err);
/* Takes an unknown one. Waits. */
void template_remove(const char *id);
