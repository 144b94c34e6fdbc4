/* A chunk is one span of a file with its zeros left out: a bit for each of the span's 1,024 blocks
 * of 4 KiB, lowest first, and then the blocks whose bits are set. The file's last block is padded
 * with zeros. Its digest is that of this form, so it does not depend on where a file system has
 * holes. Its object in the store is this form as one zstd frame. Everything here blocks. */
#pragma once

#include "common/base/message.h"
#include "common/bundle/manifest.h"

/* The file's size, digest and chunks, on the heap; or NULL. Its path is left empty. */
Cube__BundleFile *chunk_describe(int fd, struct error *err);

/* The object, on the heap. ERROR_CORRUPT if the file no longer has that chunk. */
bool chunk_export(int fd, const Cube__BundleChunk *chunk, ProtobufCBinaryData *object,
                  struct error *err);
/* Writes an object into a file that has its final size, and a hole there. ERROR_CORRUPT, with
 * nothing written, if it is not that chunk's. */
bool chunk_import(int fd, const Cube__BundleChunk *chunk, const ProtobufCBinaryData *object,
                  struct error *err);
