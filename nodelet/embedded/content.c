#include "nodelet/embedded/content.h"

#include <limits.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/loop/process.h"
#include "nodelet/container/identity.h"
#include "nodelet/embedded/caller.h"
#include "nodelet/embedded/home.h"
#include "nodelet/embedded/import.h"
#include "nodelet/layer/edit.h"
#include "nodelet/layer/erofs.h"
#include "nodelet/layer/extract.h"
#include "nodelet/machine/files.h"
#include "nodelet/rootless/backend.h"

/* The lock, and a folder to work in. */
struct workshop {
    int lock;
    char *folder;
};

static bool workshop_open(struct workshop *workshop, struct error *err)
{
    *workshop = (struct workshop){.lock = home_lock_preparing(err)};
    return workshop->lock >= 0 && (workshop->folder = home_make_scratch(err));
}

static void workshop_close(struct workshop *workshop)
{
    if (workshop->folder)
        files_remove(workshop->folder);
    free(workshop->folder);
    close_fd(&workshop->lock);
}

#define auto_workshop auto_cleanup(workshop_close)

/* An archive is known by where it is and by when it last changed. `source` becomes what
 * import_main takes. */
static char *link_of_image(const char *image, char **source, struct error *err)
{
    struct stat status = {0};
    bool archive = *image == '/' || *image == '.' ||
                   (strstr(image, ".tar") && stat(image, &status) == 0 && S_ISREG(status.st_mode));
    *source = archive ? realpath(image, NULL) : xstrdup(image);
    if (!*source || (archive && stat(*source, &status) < 0)) {
        error_format(err, ERROR_NOT_FOUND, "%s", strerror(errno));
        return NULL;
    }
    if (archive && !S_ISREG(status.st_mode)) {
        error_format(err, ERROR_INVALID, "it is not a file");
        return NULL;
    }
    auto_free char *identity = archive
                                   ? xasprintf("%s %jd %jd.%ld", *source, (intmax_t)status.st_size,
                                               (intmax_t)status.st_ctime, status.st_ctim.tv_nsec)
                                   : xstrdup(image);
    XXH128_hash_t hash = XXH3_128bits(identity, strlen(identity));
    return paths_in_home("images/%016jx%016jx", (uintmax_t)hash.high64, (uintmax_t)hash.low64);
}

static struct template_info *open_linked(const char *link)
{
    char id[TEMPLATE_NAME_MAX + 1] = "";
    return readlink(link, id, sizeof(id) - 1) > 0 ? template_open(id, NULL) : NULL;
}

static bool import(const char *source, const char *link, const char *scratch, struct error *err)
{
    auto_free char *program = paths_program("cube-nodelet");
    auto_free char *links = paths_in_home("images");
    auto_free char *draft = xasprintf("%s/link", scratch);
    auto_free char *id = NULL;
    struct error cause;
    if (!process_run(ARGV(program, IMPORT_OPTION, scratch, source), NULL, TASK_FOREVER, &id,
                     &cause)) {
        const char *said = text_after(strstr(cause.message, "with 1: ") ?: "", "with 1: ");
        return error_set(err, said ? ERROR_INVALID : cause.code, "%s", said ?: cause.message);
    }
    return folder_make(links, 0700, err) &&
           ((symlink(id, draft) == 0 && rename(draft, link) == 0) ||
            error_from_errno(err, "make %s", link));
}

static struct template_info *find_image(const char *image, bool again, struct error *err)
{
    auto_free char *source = NULL;
    auto_free char *link = link_of_image(image, &source, err);
    struct template_info *info = link && !again ? open_linked(link) : NULL;
    if (!link || info)
        return info;
    caller_note("%s %.300s", *source == '/' ? "reading" : "pulling", image);
    auto_workshop struct workshop workshop;
    if (!workshop_open(&workshop, err) || (!again && (info = open_linked(link))))
        return info;
    if (import(source, link, workshop.folder, err) && !(info = open_linked(link)))
        error_format(err, ERROR_CORRUPT, "its template is damaged; run `cubectl box prune`");
    return info;
}

/* In our namespace the script is root enough to make a Debian root, though not to mount a parent.
 */
static struct template_info *find_template(const char *name, struct error *err)
{
    struct template_info *info = template_open(name, err);
    if (info || err->code != ERROR_NOT_FOUND || !text_is_name(name, TEMPLATE_NAME_MAX))
        return info;
    auto_free char *recipes = paths_data("guest/templates");
    auto_free char *script = xasprintf("%s/build", recipes);
    auto_free char *path = xasprintf("%s/%s/template.json", recipes, name);
    auto_json json_t *recipe = json_load_file(path, 0, NULL);
    if (!recipe)
        return NULL;
    if (rootless() && json_object_get(recipe, "from")) {
        error_format(err, ERROR_FORBIDDEN,
                     "the template %s has not been made, which needs root: "
                     "sudo CUBE_CACHE=/var/cache/cubicle %s %s",
                     name, script, name);
        return NULL;
    }
    caller_note("making the template %s; this takes a few minutes, once", name);
    if (process_run(ARGV(script, name), NULL, TASK_FOREVER, NULL, err))
        return template_open(name, err);
    error_format_prefix(err, "make the template %s", name);
    return NULL;
}

struct template_info *content_find(const struct options *options, struct error *err)
{
    if (!options->image)
        return find_template(options->template_name ?: CONTENT_DEFAULT_TEMPLATE, err);
    struct template_info *info = find_image(options->image, options->pull, err);
    if (!info)
        error_format_prefix(err, "image %.300s", options->image);
    return info;
}

struct template_info *content_own_layers(struct template_info *info, struct error *err)
{
    auto_template struct template_info *given = info;
    auto_free char *folder = paths_in_home("node/templates/%s", given->key);
    if (file_exists(folder))
        return template_open(given->key, err);
    auto_workshop struct workshop workshop;
    if (workshop_open(&workshop, err) &&
        (file_exists(folder) ||
         template_add(given->key, given->manifest, given->layers, workshop.folder, err)))
        return template_open(given->key, err);
    return NULL;
}

char *content_root(const char *key)
{
    return paths_in_home("roots/%s", key);
}

static bool add_text(struct filetree *tree, const char *path, bool keep_old, const char *text,
                     struct error *err)
{
    const struct file_node *old = keep_old ? filetree_find(tree, path, true) : NULL;
    auto_free char *before = file_is(old, S_IFREG) ? filetree_read(old, MIB, err) : xstrdup("");
    if (!before)
        return false;
    auto_free char *whole =
        xasprintf("%s%s%s", before, !*before || text_ends_with(before, "\n") ? "" : "\n", text);
    const struct file_attributes plain = edit_attributes(S_IFREG | 0644, 0, 0);
    return edit_write(tree, path, &plain, whole, err);
}

/* What each run would otherwise have to write: the mount points, and the files of the claim. */
static bool furnish(struct filetree *tree, struct error *err)
{
    static const char *const points[] = {"/proc", "/sys", "/dev"};
    for (size_t i = 0; i < ARRAY_SIZE(points); i++)
        if (!filetree_find(tree, points[i], false) && !filetree_folder(tree, points[i], 0, 0, err))
            return false;
    return add_text(tree, "/etc/hostname", false, CONTENT_HOSTNAME "\n", err) &&
           add_text(tree, "/etc/hosts", true,
                    "127.0.0.1 localhost\n127.0.1.1 " CONTENT_HOSTNAME "\n", err);
}

struct unpacking {
    const struct template_info *info;
    const char *scratch, *root;
};

static bool unpack_work(void *argument, struct error *err)
{
    const struct unpacking *job = argument;
    auto_free char *roots = content_root("");
    auto_free char *draft = xasprintf("%s/root", job->scratch);
    auto_filetree struct filetree *tree =
        filetree_new(job->scratch, &(struct filetree_limits){.size = 4 * MIB}, err);
    for (size_t i = 0; tree && i < job->info->layer_count; i++)
        if (!erofs_apply(tree, job->info->layers[i], err))
            return false;
    return tree && furnish(tree, err) && folder_make(roots, 0700, err) &&
           folder_make(draft, 0700, err) &&
           extract_tree(tree, draft, rootless_root_id(), IDENTITY_COUNT, err) &&
           (rename(draft, job->root) == 0 || error_from_errno(err, "make %s", job->root));
}

bool content_unpack(const struct template_info *info, struct error *err)
{
    auto_free char *root = content_root(info->key);
    if (file_exists(root))
        return true;
    caller_note("unpacking its files, once");
    auto_workshop struct workshop workshop;
    return workshop_open(&workshop, err) &&
           (file_exists(root) ||
            task_offload(unpack_work, &(struct unpacking){info, workshop.folder, root}, err));
}

bool content_prune(bool (*is_used)(const char *key), struct error *err)
{
    static const char *const caches[] = {"images", "node/templates", "node/imported"};
    for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
        auto_free char *path = paths_in_home("%s", caches[i]);
        if (!home_discard(path, err))
            return false;
    }
    auto_free char *roots = content_root("");
    auto_closedir DIR *listing = opendir(roots);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        auto_free char *root = content_root(entry->d_name);
        if (entry->d_name[0] != '.' && !is_used(entry->d_name) && !home_discard(root, err))
            return false;
    }
    return true;
}
