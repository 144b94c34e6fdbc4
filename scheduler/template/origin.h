/* What the stages of a build start from. */
#pragma once

#include "common/config/config.h"
#include "proto/template.pb-c.h"

/* Checks one rule of [templates] images: "FROM=TO". */
bool origin_check_rule(const char *rule, struct error *err);

/* Applies the first rule that fits, and returns the result on the heap. An image is first spelled
 * in full, as "docker.io/library/alpine:latest". A FROM that ends in '/' replaces that prefix; one
 * with no tag fits every tag, which TO keeps unless it has its own or is "template:NAME". */
char *origin_map_image(const struct config_list *rules, const char *image);

/* Maps the images of a heap recipe, and turns each template's name into the id of a build that the
 * team may use. */
bool origin_resolve(const struct config_list *rules, const char *team, Cube__BuildRecipe *recipe,
                    struct error *err);
/* Gives the node the builds that a resolved recipe starts from. Waits. */
bool origin_provide(const Cube__BuildRecipe *recipe, const char *node, struct error *err);
