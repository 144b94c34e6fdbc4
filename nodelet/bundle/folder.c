#include "nodelet/bundle/folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/bundle/known.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/machine/files.h"
#include "nodelet/pool/pool.h"
#include "nodelet/sandbox/arrival.h"
#include "nodelet/template/template.h"
#include "nodelet/volume/image.h"

static const char *const parents[] = {
    [BUNDLE_KIND(TEMPLATE)] = "node/templates",
    [BUNDLE_KIND(CHECKPOINT)] = "node/checkpoints",
    [BUNDLE_KIND(SANDBOX)] = "node/sandboxes",
    [BUNDLE_KIND(VOLUME)] = "node/volumes",
};

char *bundle_folder(const Cube__BundleRef *ref, struct error *err)
{
    if (ref && bundle_kind_name(ref->kind) && text_is_name(ref->id, SANDBOX_ID_MAX))
        return paths_in_home("%s/%s", parents[ref->kind], ref->id);
    error_format(err, ERROR_INVALID, "the request names no bundle");
    return NULL;
}

bool bundle_is_sealed(const Cube__BundleRef *ref)
{
    return ref->kind != BUNDLE_KIND(VOLUME);
}

typedef bool file_visitor(const char *path, const struct stat *status, void *context,
                          struct error *err);

/* Follows links: a layer in a cache on another file system is one. Blocks. */
static bool visit_files(const char *folder, int depth, file_visitor *visit, void *context,
                        struct error *err)
{
    auto_closedir DIR *listing = opendir(folder);
    if (!listing)
        return error_from_errno(err, "list %s", folder);
    if (depth == BUNDLE_DEPTH_MAX)
        return error_set(err, ERROR_TOO_LARGE, "%s is nested too deeply", folder);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        auto_free char *path = xasprintf("%s/%s", folder, entry->d_name);
        struct stat status;
        if (stat(path, &status) < 0)
            return error_from_errno(err, "open %s", path);
        if (S_ISDIR(status.st_mode)
                ? !visit_files(path, depth + 1, visit, context, err)
                : S_ISREG(status.st_mode) && !visit(path, &status, context, err))
            return false;
    }
    return true;
}

struct packing {
    const Cube__BundleRef *ref;
    const char *folder;
    Cube__Bundle *bundle;
    size_t chunks;
};

static bool pack_file(const char *path, const struct stat *status, void *context, struct error *err)
{
    struct packing *packing = context;
    const char *name = path + strlen(packing->folder) + 1;
    bool sealed = bundle_is_sealed(packing->ref);
    if (!sealed && text_equal(name, VOLUME_LOOP_FILE))
        return true;
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", path);
    Cube__BundleFile *file = (sealed ? known_describe : chunk_describe)(fd, err);
    if (!file)
        return error_prefix(err, "%s", path);
    message_set_text(&file->path, name);
    file->executable = status->st_mode & S_IXUSR;
    array_append(packing->bundle->files, packing->bundle->n_files, file);
    packing->chunks += file->n_chunks;
    return (packing->chunks <= BUNDLE_CHUNKS_MAX && packing->bundle->n_files <= BUNDLE_FILES_MAX) ||
           error_set(err, ERROR_TOO_LARGE, "it holds more than 1 TiB or %d files",
                     BUNDLE_FILES_MAX);
}

static bool pack_work(void *argument, struct error *err)
{
    struct packing *packing = argument;
    return visit_files(packing->folder, 0, pack_file, packing, err);
}

bool bundle_find(const Cube__BundleRef *ref, bool *present, struct error *err)
{
    auto_free char *folder = bundle_folder(ref, err);
    if (!folder)
        return false;
    auto_release struct sandbox *sandbox =
        ref->kind == BUNDLE_KIND(SANDBOX) ? sandbox_hold(ref->id, NULL) : NULL;
    *present = file_exists(folder);
    return !sandbox || sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED ||
           error_set(err, ERROR_CONFLICT, "sandbox %s is running", ref->id);
}

Cube__Bundle *bundle_pack(const Cube__BundleRef *ref, struct error *err)
{
    bool present;
    if (!bundle_find(ref, &present, err))
        return NULL;
    if (!present) {
        error_format(err, ERROR_NOT_FOUND, "the node has no copy");
        return NULL;
    }
    auto_free char *folder = bundle_folder(ref, err);
    auto_message Cube__Bundle *bundle = xnew(Cube__Bundle);
    cube__bundle__init(bundle);
    bundle->version = BUNDLE_FORMAT;
    bool packed = (bundle_is_sealed(ref) || volume_image_retire(ref->id, err)) &&
                  task_offload(pack_work, &(struct packing){ref, folder, bundle, 0}, err);
    return packed ? take_pointer(&bundle) : NULL;
}

static bool move_into_place(const Cube__BundleRef *ref, const char *draft, const char *folder,
                            struct error *err)
{
    auto_free char *parent = paths_in_home("%s", parents[ref->kind]);
    if (!folder_make(parent, 0700, err))
        return false;
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, folder, RENAME_NOREPLACE) < 0)
        return error_from_errno(err, "make %s", folder);
    return files_sync(parent, err);
}

bool bundle_install(const Cube__BundleRef *ref, const char *draft, struct error *err)
{
    auto_free char *folder = bundle_folder(ref, err);
    if (!folder)
        return false;
    if (ref->kind == BUNDLE_KIND(SANDBOX))
        return arrival_take(ref->id, draft, err);
    if (ref->kind == BUNDLE_KIND(VOLUME)) {
        auto_free char *mount_point = xasprintf("%s/mount", draft);
        return folder_make(mount_point, 0700, err) && files_sync(draft, err) &&
               volume_image_delete(ref->id, err) && move_into_place(ref, draft, folder, err);
    }
    return file_exists(folder) || move_into_place(ref, draft, folder, err);
}

bool bundle_drop(const Cube__BundleRef *ref, struct error *err)
{
    auto_free char *folder = bundle_folder(ref, err);
    if (!folder)
        return false;
    if (ref->kind == BUNDLE_KIND(TEMPLATE))
        pool_forget(ref->id);
    else if (ref->kind != BUNDLE_KIND(CHECKPOINT))
        return error_set(err, ERROR_INVALID, "a %s is not a copy", bundle_kind_name(ref->kind));
    checkpoint_discard(folder);
    return true;
}

static bool add_share(const char *path, const struct stat *status, void *bytes, struct error *err)
{
    (void)path, (void)err;
    *(uint64_t *)bytes += (uint64_t)status->st_blocks * 512 / MAX(status->st_nlink, 1);
    return true;
}

static bool measure_work(void *argument, struct error *err)
{
    Cube__BundleCopies *list = argument;
    for (size_t i = 0; i < list->n_copies; i++) {
        Cube__BundleCopy *copy = list->copies[i];
        auto_free char *folder = bundle_folder(copy->bundle, err);
        struct stat status;
        if (folder && stat(folder, &status) == 0 &&
            visit_files(folder, 0, add_share, &copy->bytes, NULL))
            copy->made_at = (int64_t)status.st_mtime * 1000 + status.st_mtim.tv_nsec / 1000000;
    }
    return true;
}

/* One with a standing pool is always in use. */
static void add_template(const char *id, void *list)
{
    auto_template struct template_info *info = template_open(id, NULL);
    if (!info || info->manifest->pool == 0)
        bundle_copies_add(list, BUNDLE_KIND(TEMPLATE), id);
}

Cube__BundleCopies *bundle_list(void)
{
    Cube__BundleCopies *list = bundle_copies_new();
    template_each(add_template, list);
    size_t count;
    auto_free char **ids = checkpoint_list(&count);
    for (size_t i = 0; i < count; i++) {
        bundle_copies_add(list, BUNDLE_KIND(CHECKPOINT), ids[i]);
        free(ids[i]);
    }
    const struct sandbox *sandbox;
    table_foreach (sandbox, sandbox_table())
        if (sandbox->state == CUBE__NODE_SANDBOX_STATE__NODE_STATE_PAUSED && !sandbox->machine)
            bundle_copies_add(list, BUNDLE_KIND(SANDBOX), sandbox->id);
    task_offload(measure_work, list, NULL);
    return list;
}
