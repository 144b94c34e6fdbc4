/* The first layers of a stage: an image, a template, an earlier stage, or nothing. */
#pragma once

#include "nodelet/build/stage.h"

/* `stage` is new. `earlier` are the job's stages. Waits. */
bool source_apply(struct stage *stage, const Cube__BuildStage *recipe, const struct stage *earlier,
                  struct error *err);

/* Gives an empty entry the user, directory and environment of an image's "config" object. */
void source_keep_settings(Cube__BuildCacheEntry *entry, const json_t *settings);
