/* The pieces of an archive, from a decoder that is in this process or in a confined one. */
#pragma once

#include "nodelet/layer/decoder.h"

#define PIECES_OPTION "--decode-archive"

/* From now on each archive is decoded by this program, run again with PIECES_OPTION. That process
 * has no privileges, and can only read the archive and pass on pieces. */
void pieces_decode_apart(void);
/* The arguments after the option. */
_Noreturn void pieces_main(int argc, char **argv);

/* `tree`, which may be NULL, is for its time limit and its cancelling. NULL on failure. */
struct pieces *pieces_open(const struct extent *archive, const struct filetree *tree,
                           struct error *err);
/* As decoder_next, but damage is NULL and an error. A piece can hold any values. Blocks. */
const Cube__ArchivePiece *pieces_next(struct pieces *pieces, struct error *err);
void pieces_close(struct pieces **pieces);

#define auto_pieces auto_cleanup(pieces_close)
