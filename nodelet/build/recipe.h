/* Carries out a job's recipe, from its first image to a template that has been seen to start. */
#pragma once

#include "nodelet/build/job.h"

/* Fails if a step lacks its arguments or a stage refers to one that is not before it. */
bool recipe_check(const Cube__BuildRecipe *recipe, struct error *err);

/* On failure there is no template. The caller makes and removes the scratch folder. Waits. */
bool recipe_build(struct job *job, struct error *err);
