/* Steps that only put files in place. They run none of the image's programs, so they need no
 * machine and work in an image that has no shell. Both wait. */
#pragma once

#include "nodelet/build/stage.h"

/* For COPY, ADD and WRITE. `from` is the stage to read, or NULL for the step's upload. */
bool copy_step(struct stage *stage, const Cube__BuildStep *step, const struct stage *from,
               struct error *err);
/* For WORKDIR: makes the folder if it is missing, and moves there. */
bool copy_enter_folder(struct stage *stage, const char *path, struct error *err);
