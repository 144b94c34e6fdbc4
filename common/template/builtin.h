/* The templates that guest/templates/build has made in this machine's cache. */
#pragma once

#include "common/base/message.h"
#include "proto/template.pb-c.h"

enum {
    TEMPLATE_FORMAT = 1, /* of a TemplateManifest, and of a built-in's template.json */
    TEMPLATE_NAME_MAX = 128,
    TEMPLATE_DEFAULT_CPUS = 2,
    TEMPLATE_DEFAULT_MEMORY_MB = 512,
    TEMPLATE_DEFAULT_DISK_MB = 4096,
};

/* The manifest, which the caller frees (auto_message); NULL with ERROR_NOT_FOUND if there is no
 * such built-in. `folder`, unless it is NULL, gets the heap path of the folder with its layers. */
Cube__TemplateManifest *builtin_load(const char *name, char **folder, struct error *err);

#define BUILTIN_BEING_MADE " is being made for its first use"

/* Whether this is the refusal of a template that will be there later. The refusal has itself waited
 * a moment, so a client may try again at once. */
bool builtin_is_being_made(const struct error *err);

/* Calls `visit` with each name, in alphabetical order. */
void builtin_each(void (*visit)(const char *name, void *context), void *context);
