/* libarchive, as a source of pieces: a tar archive, plain or compressed with gzip, zstd, xz or
 * bzip2. */
#pragma once

#include "nodelet/layer/unpack.h"
#include "proto/archive.pb-c.h"

enum {
    DECODER_CONTENT_MAX = 256 << 10
};

struct decoder *decoder_new(const struct extent *archive);
/* It lasts until the next call. None follows one that is damage or the end. */
const Cube__ArchivePiece *decoder_next(struct decoder *decoder);
/* Takes NULL. */
void decoder_free(struct decoder *decoder);
