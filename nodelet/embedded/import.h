/* Makes a template of an image. cube-box has cube-nodelet do this, so that it need not itself load
 * the libraries for archives and digests on every start. */
#pragma once

#define IMPORT_OPTION "--import-image"
/* What the ids of such templates start with. */
#define IMPORT_PREFIX "image-"

/* `argv` is SCRATCH-FOLDER and the image: the absolute path of an archive, or a name in a registry.
 * Prints the template's id, which follows from its content, or else an error. Returns the exit
 * status. */
int import_main(int argc, char **argv);
