#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "nodelet/bundle/chunk.h"

enum {
    SIZE_LIMIT = 2 * CHUNK_SPAN + 9000,
    WRITES = 6,
    WRITE_MAX = 20000,
};

static int new_file(size_t size)
{
    int fd = memfd_create("file", 0);
    cr_assert(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    return fd;
}

/* Writes at the edges of spans and of the file as often as elsewhere. Some are of zeros. */
static int random_file(unsigned *seed, uint8_t *model, size_t size)
{
    int fd = new_file(size);
    for (int i = 0; i < WRITES && size > 0; i++) {
        size_t edges[] = {0, CHUNK_SPAN - 5000, size - MIN(size, 100), (size_t)rand_r(seed)};
        size_t at = edges[rand_r(seed) % ARRAY_SIZE(edges)] % size;
        size_t wanted = 1 + (size_t)rand_r(seed) % WRITE_MAX, length = MIN(wanted, size - at);
        for (size_t j = 0; j < length; j++)
            model[at + j] = i % 3 ? (uint8_t)rand_r(seed) : 0;
        cr_assert(file_write_at(fd, model + at, length, at));
    }
    return fd;
}

Test(chunk, a_copy_has_the_same_bytes_and_keeps_its_holes)
{
    const size_t sizes[] = {0, 1, 4096, 4097, CHUNK_SPAN, CHUNK_SPAN + 1, SIZE_LIMIT};
    for (unsigned round = 0, seed = 1; round < 3 * ARRAY_SIZE(sizes); round++) {
        size_t size = sizes[round % ARRAY_SIZE(sizes)];
        auto_free uint8_t *model = xcalloc(size + 1, 1);
        auto_free uint8_t *found = xmalloc(size + 1);
        auto_close int source = random_file(&seed, model, size);
        auto_close int copy = new_file(size);
        struct error err;
        auto_message Cube__BundleFile *file = chunk_describe(source, &err);
        cr_assert(file, "%s", err.message);
        for (size_t i = 0; i < file->n_chunks; i++) {
            ProtobufCBinaryData object;
            cr_assert(chunk_export(source, file->chunks[i], &object, &err), "%s", err.message);
            cr_assert(chunk_import(copy, file->chunks[i], &object, &err), "%s", err.message);
            free(object.data);
        }
        struct stat status;
        cr_assert(fstat(copy, &status) == 0 && (size_t)status.st_size == size);
        cr_assert_leq(status.st_blocks * 512, WRITES * (WRITE_MAX + 8192), "round %u", round);
        cr_assert(file_read_at(copy, found, size, 0) && memcmp(found, model, size) == 0, "round %u",
                  round);

        cr_assert(file_write_at(copy, model, size, 0));
        auto_message Cube__BundleFile *dense = chunk_describe(copy, &err);
        cr_assert_str_eq(dense->digest, file->digest, "holes changed the digest in round %u",
                         round);
    }
}

Test(chunk, no_damage_to_an_object_reaches_the_file)
{
    unsigned seed = 2;
    uint8_t model[9000] = {0}, found[sizeof model];
    auto_close int source = random_file(&seed, model, sizeof model);
    struct error err;
    auto_message Cube__BundleFile *file = chunk_describe(source, &err);
    ProtobufCBinaryData object;
    cr_assert(file->n_chunks == 1 && chunk_export(source, file->chunks[0], &object, &err));
    for (int round = 0; round < 60; round++) {
        auto_free uint8_t *bytes = xmemdup(object.data, object.len);
        size_t at = (size_t)rand_r(&seed) % object.len;
        bytes[at] ^= (uint8_t)(1 << round % 8);
        auto_close int copy = new_file(sizeof model);
        ProtobufCBinaryData damaged = {round % 4 ? object.len : at, bytes};
        bool taken = chunk_import(copy, file->chunks[0], &damaged, &err);
        cr_assert(taken || err.code == ERROR_CORRUPT);
        cr_assert(file_read_at(copy, found, sizeof found, 0));
        cr_assert_arr_eq(found, taken ? model : (uint8_t[sizeof model]){0}, sizeof found);
    }
    auto_close int shorter = new_file(1);
    cr_assert_not(chunk_import(shorter, file->chunks[0], &object, &err));
    free(object.data);

    cr_assert(file_write_at(source, (uint8_t[]){(uint8_t)~model[0]}, 1, 0));
    cr_assert_not(chunk_export(source, file->chunks[0], &object, &err));
    cr_assert_eq(err.code, ERROR_CORRUPT);
}

Test(chunk, a_manifest_is_refused_unless_it_is_whole_and_stays_in_its_folder)
{
    auto_close int fd = new_file(SIZE_LIMIT);
    cr_assert(file_write_at(fd, "a", 1, 0) && file_write_at(fd, "b", 1, CHUNK_SPAN));
    auto_message Cube__BundleFile *file = chunk_describe(fd, NULL);
    Cube__Bundle bundle = CUBE__BUNDLE__INIT;
    bundle.version = BUNDLE_FORMAT;
    bundle.files = &file;
    bundle.n_files = 1;
    const char *const bad[] = {"", "/disk", "../disk", "a/../b", "a//b", "a/", "a/b/c/d/e", "a b"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        message_set_text(&file->path, bad[i]);
        cr_assert_not(bundle_check(&bundle, NULL), "%s", bad[i]);
    }
    message_set_text(&file->path, "paused/layer.0");
    cr_assert(bundle_check(&bundle, NULL));

    file->chunks[1]->index++;
    cr_assert_not(bundle_check(&bundle, NULL));
    file->chunks[1]->index--;
    bundle.version++;
    struct error err;
    cr_assert(!bundle_check(&bundle, &err) && strstr(err.message, "format 2"));
}
