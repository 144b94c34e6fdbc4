/* What one machine of a cluster takes from another, or from the shared store. */
#include <arpa/inet.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/cluster/token.h"
#include "common/cluster/wire.h"
#include "nodelet/bundle/chunk.h"
#include "tests/fuzz.d/target.h"

enum {
    BLOCK = 4096,
    MAP_BYTES = CHUNK_SPAN / BLOCK / 8,
    BLOCKS_MAX = 8,
};

#define HEX32 "0123456789abcdef0123456789abcdef"

static bool run_token(struct input input)
{
    auto_free char *text = input_text(input);
    struct token token;
    if (!token_parse(text, &token, NULL))
        return false;
    auto_free char *written = token_format(&token);
    require(strstr(text, written) && !strpbrk(token.scheduler, " \r\n"));
    return true;
}

static void seed_token(void)
{
    seed_good("cubejoin1." HEX32 "." HEX32 HEX32 "@control.test:7000\n");
    seed_good("\xef\xbb\xbf cubejoin1." HEX32 "." HEX32 HEX32 "@192.0.2.1:1");
}

/* Accepted means that a reply was a success. */
static bool read_replies(struct input input, size_t piece, struct evbuffer *notes)
{
    auto_transport struct transport *link = input_transport(input, piece);
    bool any = false;
    for (int i = 0; i < 4; i++) {
        struct error err = {0};
        auto_message Cube__BundleRef *body = NULL;
        bool read = wire_read_reply(link, &cube__bundle_ref__descriptor, &body, TASK_FOREVER, &err);
        require(read ? body != NULL : err.code > ERROR_NONE && err.code < ERROR_CODE_COUNT);
        require(wire_write_reply(link, body, read ? NULL : &err, TASK_FOREVER));
        evbuffer_add_printf(notes, "%d %s\n", err.code, read ? body->id : err.message);
        any |= read;
    }
    return any;
}

static bool run_link(struct input input)
{
    return same_in_pieces(read_replies, input);
}

static void add_reply(const Cube__RpcReply *reply)
{
    seed_add_value((uint32_t){htonl((uint32_t)cube__rpc_reply__get_packed_size(reply))});
    seed_add_message(reply);
}

static void seed_link(void)
{
    Cube__BundleRef body = bundle_ref(BUNDLE_KIND(VOLUME), "v");
    Cube__RpcReply success = CUBE__RPC_REPLY__INIT, failure = CUBE__RPC_REPLY__INIT;
    auto_free uint8_t *packed = message_pack(&body, &success.body.len);
    success.body.data = packed;
    failure.code = ERROR_NOT_FOUND;
    failure.message = "gone";
    seed_add_literal("\3");
    add_reply(&success);
    add_reply(&failure);
    seed_end(true);
}

/* Digests are made true unless the first byte is zero. No path may leave the bundle's folder, and
 * no chunk its file. */
static bool run_manifest(struct input input)
{
    bool repair = input_byte(&input);
    auto_message Cube__Bundle *bundle =
        message_unpack(&cube__bundle__descriptor, input.data, input.size);
    for (size_t i = 0; bundle && repair && i < bundle->n_files; i++) {
        char digest[DIGEST_TEXT_SIZE];
        bundle_file_digest(bundle->files[i], digest);
        message_set_text(&bundle->files[i]->digest, digest);
    }
    if (!bundle || !bundle_check(bundle, NULL))
        return false;
    for (size_t i = 0; i < bundle->n_files; i++) {
        const Cube__BundleFile *file = bundle->files[i];
        auto_free char *framed = xasprintf("/%s/", file->path);
        require(!strstr(framed, "//") && !strstr(framed, "/../") && !strstr(framed, "/./"));
        for (size_t j = 0; j < file->n_chunks; j++)
            require(file->chunks[j]->index <= (file->size - 1) / CHUNK_SPAN && file->size > 0);
    }
    return true;
}

static void seed_manifest(void)
{
    Cube__BundleChunk first = CUBE__BUNDLE_CHUNK__INIT, second = first;
    Cube__BundleChunk *chunks[] = {&first, &second};
    Cube__BundleFile file = CUBE__BUNDLE_FILE__INIT, *files[] = {&file};
    Cube__Bundle bundle = CUBE__BUNDLE__INIT;
    first.digest = second.digest = HEX32 HEX32;
    second.index = 1;
    file.path = "a/b.c";
    file.size = CHUNK_SPAN + 1;
    file.chunks = chunks;
    file.n_chunks = ARRAY_SIZE(chunks);
    bundle.version = BUNDLE_FORMAT;
    bundle.files = files;
    bundle.n_files = ARRAY_SIZE(files);
    seed_add_literal("\1");
    seed_add_message(&bundle);
    seed_end(true);
}

struct chunk_plan {
    uint32_t file_size;
    uint8_t index, blocks, short_by;
    uint8_t damage; /* XORed into the object's last byte */
};

/* The input is a plan and a map of blocks, of which an object with a true digest is made. It must
 * not grow the file, must write nothing if it is refused, and must go out again as it came. */
static bool run_chunk(struct input input)
{
    static uint8_t form[MAP_BYTES + BLOCKS_MAX * BLOCK], packed[sizeof(form)];
    struct chunk_plan plan;
    input_take(&input, &plan, sizeof(plan));
    input_take(&input, form, MAP_BYTES);
    size_t size = MAP_BYTES + plan.blocks % BLOCKS_MAX * BLOCK - plan.short_by % MAP_BYTES;
    for (size_t at = MAP_BYTES; at < sizeof(form); at += BLOCK)
        form[at] = (uint8_t)(1 + at / BLOCK);
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, form, size);
    Cube__BundleChunk chunk = CUBE__BUNDLE_CHUNK__INIT;
    chunk.index = plan.index;
    chunk.digest = digest;
    ProtobufCBinaryData object = {ZSTD_compress(packed, sizeof(packed), form, size, 1), packed};
    packed[object.len - 1] ^= plan.damage;

    auto_close int file = empty_file();
    require(ftruncate(file, plan.file_size) == 0);
    bool imported = chunk_import(file, &chunk, &object, NULL);
    struct stat status;
    require(fstat(file, &status) == 0 && status.st_size == plan.file_size);
    require(imported || status.st_blocks == 0);
    if (imported && size > MAP_BYTES) {
        auto_message Cube__BundleFile *found = chunk_describe(file, NULL);
        require(found && found->n_chunks == 1 && text_equal(found->chunks[0]->digest, digest));
        require(chunk_export(file, &chunk, &object, NULL));
        free(object.data);
    }
    return imported;
}

static void seed_chunk(void)
{
    for (uint8_t blocks = 3; blocks <= 4; blocks++) {
        seed_add_value(
            (struct chunk_plan){.file_size = CHUNK_SPAN + 13000, .index = 1, .blocks = blocks});
        seed_add_literal("\x0b");
        seed_end(blocks == 3);
    }
}

const struct fuzz_target cluster_targets[] = {
    {"join-token", "common/cluster/token.c", run_token, seed_token},
    {"link", "common/cluster/wire.c common/rpc/reply.c", run_link, seed_link},
    {"manifest", "common/bundle/manifest.c", run_manifest, seed_manifest},
    {"chunk", "nodelet/bundle/chunk.c", run_chunk, seed_chunk},
    {0},
};
