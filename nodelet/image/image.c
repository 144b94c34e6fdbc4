#include "nodelet/image/image.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/tls/digest.h"

enum {
    DOCUMENT_MAX = 4 << 20,
    LAYERS_MAX = 256,
    INDEX_DEPTH_MAX = 4,
};

/* The files of an image: in a tree, or else in a folder of the host. */
struct layout {
    const struct filetree *files;
    const char *folder;
    int fd; /* the last file opened in the folder */
};

static bool open_file(struct layout *layout, const char *path, struct extent *extent,
                      struct error *err)
{
    if (layout->files) {
        const struct file_node *node = filetree_find(layout->files, path, true);
        if (!file_is(node, S_IFREG))
            return error_set(err, ERROR_INVALID, "the image lacks %.200s", path);
        *extent = extent_of_node(node);
        return true;
    }
    /* skopeo has less right to the host's files than we do. */
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    auto_close int folder = open(layout->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    close_fd(&layout->fd);
    if (folder < 0 || (layout->fd = (int)syscall(SYS_openat2, folder, path, &how, sizeof how)) < 0)
        return error_from_errno(err, "open the image's %s", path);
    *extent = extent_of_file(layout->fd);
    return true;
}

static const char *hex_of(const char *digest, struct error *err)
{
    const char *hex = text_after(digest, "sha256:");
    if (hex && strlen(hex) == DIGEST_TEXT_SIZE - 1 &&
        strspn(hex, "0123456789abcdef") == strlen(hex))
        return hex;
    error_format(err, ERROR_INVALID, "'%.100s' is not a SHA-256 digest", digest);
    return NULL;
}

static bool verify(const struct extent *extent, const char *digest, struct error *err)
{
    const char *expected = hex_of(digest, err);
    if (!expected)
        return false;
    char actual[DIGEST_TEXT_SIZE];
    struct digest *sum = digest_new();
    bool read = digest_add_file(sum, extent->fd, extent->offset, extent->size, err);
    digest_finish(sum, actual);
    return read &&
           (text_equal(actual, expected) ||
            error_set(err, ERROR_INVALID, "the content does not match its digest %s", digest));
}

static bool open_blob(struct layout *layout, const json_t *descriptor, struct extent *extent,
                      struct error *err)
{
    const char *digest = json_get_text(descriptor, "digest"), *hex = hex_of(digest, err);
    if (!hex)
        return false;
    auto_free char *path = xasprintf("blobs/sha256/%s", hex);
    /* skopeo has checked what it pulled. */
    return open_file(layout, path, extent, err) && (!layout->files || verify(extent, digest, err));
}

static json_t *parse(const struct extent *extent, struct error *err)
{
    struct file_node node = {.fd = extent->fd, .offset = extent->offset, .size = extent->size};
    auto_free char *text = filetree_read(&node, DOCUMENT_MAX, NULL);
    json_t *document = text ? json_loads(text, 0, NULL) : NULL;
    if (!document)
        error_format(err, ERROR_INVALID,
                     "the image has a manifest that is not JSON, or is too long");
    return document;
}

static json_t *read_file(struct layout *layout, const char *path, struct error *err)
{
    struct extent extent;
    return open_file(layout, path, &extent, err) ? parse(&extent, err) : NULL;
}

static json_t *read_blob(struct layout *layout, const json_t *descriptor, struct error *err)
{
    struct extent extent;
    return open_blob(layout, descriptor, &extent, err) ? parse(&extent, err) : NULL;
}

static bool suits(const json_t *platform)
{
    return text_equal(json_get_text(platform, "os"), "linux") &&
           text_equal(json_get_text(platform, "architecture"), IMAGE_ARCHITECTURE);
}

static bool check_image(const json_t *config, const json_t *layers, struct error *err)
{
    if (!suits(config))
        return error_set(err, ERROR_INVALID,
                         "wrong architecture: it is for %.20s/%.20s, and this node runs linux/%s",
                         json_get_text(config, "os"), json_get_text(config, "architecture"),
                         IMAGE_ARCHITECTURE);
    return json_array_size(layers) <= LAYERS_MAX ||
           error_set(err, ERROR_TOO_LARGE, "it has over %d layers", LAYERS_MAX);
}

static bool apply_layer(struct filetree *tree, const struct extent *layer, struct error *err)
{
    filetree_next_layer(tree);
    return unpack(tree, layer, &(struct unpack_options){.whiteouts = true}, err);
}

static json_t *choose_manifest(struct layout *layout, struct error *err)
{
    auto_json json_t *document = read_file(layout, "index.json", err);
    for (int depth = 0; document && depth < INDEX_DEPTH_MAX; depth++) {
        json_t *manifests = json_object_get(document, "manifests"), *item, *chosen = NULL;
        if (!manifests)
            return take_pointer(&document);
        size_t i;
        json_array_foreach (manifests, i, item) {
            const json_t *platform = json_object_get(item, "platform");
            if (!chosen && (!platform || suits(platform)))
                chosen = item;
        }
        if (!chosen)
            break;
        auto_json json_t *index = document;
        document = read_blob(layout, chosen, err);
    }
    if (document)
        error_format(err, ERROR_INVALID, "wrong architecture: it has nothing for linux/%s",
                     IMAGE_ARCHITECTURE);
    return NULL;
}

static bool read_oci(struct filetree *tree, struct layout *layout, json_t **settings,
                     struct error *err)
{
    auto_json json_t *manifest = choose_manifest(layout, err);
    auto_json json_t *config =
        manifest ? read_blob(layout, json_object_get(manifest, "config"), err) : NULL;
    const json_t *layers = json_object_get(manifest, "layers");
    if (!config || !check_image(config, layers, err))
        return false;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        struct extent layer;
        if (!open_blob(layout, json_array_get(layers, i), &layer, err) ||
            !apply_layer(tree, &layer, err))
            return error_prefix(err, "layer %zu", i + 1);
    }
    *settings = json_incref(json_object_get(config, "config"));
    return true;
}

/* Before Docker 25 an archive had only this list, and layers that were not compressed. */
static bool read_docker(struct filetree *tree, struct layout *layout, json_t **settings,
                        struct error *err)
{
    auto_json json_t *list = read_file(layout, "manifest.json", err);
    const json_t *manifest = json_array_get(list, 0), *layers = json_object_get(manifest, "Layers");
    auto_json json_t *config =
        list ? read_file(layout, json_get_text(manifest, "Config"), err) : NULL;
    if (!config || !check_image(config, layers, err))
        return false;
    const json_t *digests = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *path = json_string_value(json_array_get(layers, i));
        const char *digest = json_string_value(json_array_get(digests, i));
        struct extent layer;
        if (!open_file(layout, path ? path : "", &layer, err) ||
            !verify(&layer, digest ? digest : "", err) || !apply_layer(tree, &layer, err))
            return error_prefix(err, "layer %zu", i + 1);
    }
    *settings = json_incref(json_object_get(config, "config"));
    return true;
}

bool image_read_pulled(struct filetree *tree, const char *folder, json_t **settings,
                       struct error *err)
{
    struct layout layout = {.folder = folder, .fd = -1};
    bool read = read_oci(tree, &layout, settings, err);
    close_fd(&layout.fd);
    return read;
}

bool image_read_archive(struct filetree *tree, const struct extent *archive, const char *scratch,
                        json_t **settings, struct error *err)
{
    auto_filetree struct filetree *files = filetree_new(scratch, &tree->limits, err);
    if (!files || !unpack(files, archive, &(struct unpack_options){0}, err))
        return false;
    struct layout layout = {.files = files, .fd = -1};
    if (filetree_find(files, "index.json", true))
        return read_oci(tree, &layout, settings, err);
    if (filetree_find(files, "manifest.json", true))
        return read_docker(tree, &layout, settings, err);
    return error_set(err, ERROR_INVALID, "it is neither an OCI layout nor from `docker save`");
}
