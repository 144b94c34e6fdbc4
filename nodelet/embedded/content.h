/* What a sandbox starts from, fetched and laid out on first use:
 *
 *   images/HASH          a link, by an image's name, to the id of its template
 *   node/templates/KEY   erofs layers, which a microVM maps
 *   roots/KEY            the same as a folder, since a rootless container cannot mount erofs
 *
 * Everything here waits, and tells the caller of what takes long. */
#pragma once

#include "nodelet/embedded/options.h"
#include "nodelet/template/template.h"

#define CONTENT_DEFAULT_TEMPLATE "base"
/* As the container's configuration has it. */
#define CONTENT_HOSTNAME "sandbox"

/* The template that the options name, or NULL. */
struct template_info *content_find(const struct options *options, struct error *err);

/* The same with layers of this user's own, which can be linked. Takes `info`. */
struct template_info *content_own_layers(struct template_info *info, struct error *err);
/* Makes its root folder, unless that is there. */
bool content_unpack(const struct template_info *info, struct error *err);
/* On the heap. */
char *content_root(const char *key);

/* Removes all of it but the roots that `is_used` wants. Only with the home seized. */
bool content_prune(bool (*is_used)(const char *key), struct error *err);
