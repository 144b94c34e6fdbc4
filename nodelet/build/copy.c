#include "nodelet/build/copy.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/template/path.h"
#include "nodelet/build/account.h"
#include "nodelet/build/upload.h"
#include "nodelet/layer/edit.h"
#include "nodelet/layer/unpack.h"

enum {
    MATCHES_MAX = 100000,
    PATTERN_MAX = 1024,
};

struct copy {
    const struct stage *stage, *from;
    /* With its words expanded. */
    Cube__BuildStep *step;
    bool dockerfile;
    char *upload;
    /* What is copied from. It must outlast the writing of the layer. */
    struct filetree *files;

    struct edit_copying copying;
    char *target;
    bool into_folder;
};

struct matches {
    char **paths;
    size_t count;
};

static void free_matches(struct matches *matches)
{
    for (size_t i = 0; i < matches->count; i++)
        free(matches->paths[i]);
    free(matches->paths);
}

/* Where a relative path starts: the work folder, else the root or, for the SDKs, the user's home.
 */
static char *place_of(const struct stage *stage, const struct filetree *tree, const char *path)
{
    struct account account;
    bool at_home = !*stage->workdir && !stage->job->order->recipe->dockerfile &&
                   account_find(tree, stage_user(stage), &account, NULL);
    return path_join(at_home ? account.home : stage->workdir, path);
}

/* Docker's patterns: each part of the path is matched by itself. */
static void match(const struct filetree *files, const char *at, const char *pattern,
                  struct matches *matches)
{
    if (matches->count > MATCHES_MAX || !filetree_check(files, NULL))
        return;
    if (!*pattern) {
        if (filetree_find(files, at, false))
            array_append(matches->paths, matches->count, xstrdup(at));
        return;
    }
    const struct file_node *folder = filetree_find(files, at, true);
    if (!file_is(folder, S_IFDIR))
        return;
    size_t length = strcspn(pattern, "/");
    auto_free char *part = xstrndup(pattern, length);
    const char *rest = pattern + length + (pattern[length] == '/');
    bool literal = filetree_child(folder, part);
    auto_free const struct table_entry **list = filetree_list(folder);
    for (size_t i = 0; list[i]; i++) {
        if (literal ? !text_equal(part, list[i]->key) : fnmatch(part, list[i]->key, 0) != 0)
            continue;
        auto_free char *next = path_join(at, list[i]->key);
        match(files, next, rest, matches);
    }
}

static bool find_sources(const struct copy *copy, const char *pattern, struct matches *matches,
                         struct error *err)
{
    auto_free char *path = path_join("/", pattern);
    size_t before = matches->count;
    if (strlen(path) > PATTERN_MAX)
        return error_set(err, ERROR_INVALID, "the source %.100s... is too long", pattern);
    if (copy->dockerfile) {
        match(copy->files, "/", path + 1, matches);
        if (!filetree_check(copy->files, err))
            return false;
        if (matches->count > MATCHES_MAX)
            return error_set(err, ERROR_TOO_LARGE, "over %d files match %.300s", MATCHES_MAX,
                             pattern);
        return matches->count > before || strpbrk(path, "*?[") ||
               error_set(err, ERROR_INVALID, "there is no %.300s to copy", pattern);
    }
    /* The SDK has uploaded just what matches. It is copied from the last folder before a wildcard.
     */
    char *wildcard = strpbrk(path, "*?[{");
    if (wildcard && !filetree_find(copy->files, path, false)) {
        *wildcard = '\0';
        strrchr(path, '/')[1] = '\0';
    }
    if (!filetree_find(copy->files, path, false))
        return error_set(err, ERROR_INVALID, "there is no %.300s to copy", pattern);
    array_append(matches->paths, matches->count, take_pointer(&path));
    return true;
}

static bool make_folder(struct filetree *tree, const struct copy *copy, const char *path,
                        struct error *err)
{
    return filetree_folder(tree, path, copy->copying.uid, copy->copying.gid, err);
}

/* Where a file of this name goes, with the folder made. */
static char *file_target(struct filetree *tree, const struct copy *copy, const char *name,
                         struct error *err)
{
    auto_free char *path = path_join(copy->target, copy->into_folder ? name : "");
    auto_free char *parent = path_parent(path);
    return make_folder(tree, copy, parent, err) ? take_pointer(&path) : NULL;
}

static bool copy_one(struct filetree *tree, const struct copy *copy, const char *path,
                     struct error *err)
{
    struct file_node *source = filetree_find(copy->files, path, copy->dockerfile);
    source = source ? source : filetree_find(copy->files, path, false);
    if (file_is(source, S_IFDIR))
        return make_folder(tree, copy, copy->target, err) &&
               edit_copy_content(tree, source, copy->target, &copy->copying, err);

    struct extent content = extent_of_node(source);
    if (copy->step->kind == CUBE__BUILD_STEP__KIND__ADD && !copy->from &&
        file_is(source, S_IFREG) && unpack_recognises(&content))
        return make_folder(tree, copy, copy->target, err) &&
               unpack(tree, &content, &(struct unpack_options){.into = copy->target}, err);

    auto_free char *target = file_target(tree, copy, basename(path), err);
    return target && edit_copy(tree, source, target, &copy->copying, err);
}

static bool load_files(struct copy *copy, struct error *err)
{
    const struct job *job = copy->stage->job;
    if (!(copy->files = filetree_new(job->scratch, &job->limits, err)))
        return false;
    if (copy->from)
        return stage_load(copy->from, copy->files, err);
    auto_close int fd = open(copy->upload, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open the upload");
    struct extent archive = extent_of_file(fd);
    return unpack(copy->files, &archive, &(struct unpack_options){0}, err);
}

static bool copy_files(struct filetree *tree, struct copy *copy, struct error *err)
{
    auto_cleanup(free_matches) struct matches matches = {0};
    if (!load_files(copy, err))
        return false;
    for (size_t i = 0; i + 1 < copy->step->n_args; i++)
        if (!find_sources(copy, copy->step->args[i], &matches, err))
            return false;
    copy->into_folder |= matches.count > 1;
    for (size_t i = 0; i < matches.count; i++)
        if (!filetree_check(tree, err) || !copy_one(tree, copy, matches.paths[i], err))
            return false;
    return true;
}

static bool write_text(struct filetree *tree, const struct copy *copy, struct error *err)
{
    const struct edit_copying *copying = &copy->copying;
    uint32_t mode = S_IFREG | (copying->mode < 0 ? 0644 : (uint32_t)copying->mode);
    struct file_attributes attributes = edit_attributes(mode, copying->uid, copying->gid);
    auto_free char *target = file_target(tree, copy, copy->step->args[0], err);
    return target && edit_write(tree, target, &attributes, copy->step->args[1], err);
}

static bool read_options(struct copy *copy, const struct filetree *tree, struct error *err)
{
    const Cube__BuildStep *step = copy->step;
    const char *owner = *step->user        ? step->user
                        : copy->dockerfile ? "0:0"
                                           : stage_user(copy->stage);
    struct account account;
    if (!account_find(tree, owner, &account, err))
        return false;
    /* Docker takes a lone number for the group as well. */
    bool lone_number = !owner[strspn(owner, "0123456789")];
    copy->copying = (struct edit_copying){
        .set_owner = *step->user || !copy->from,
        .uid = account.uid,
        .gid = lone_number ? account.uid : account.gid,
        .mode = -1,
    };
    if (!*step->mode)
        return true;
    char *end;
    unsigned long mode = strtoul(step->mode, &end, 8);
    copy->copying.mode = (int)mode;
    return (!*end && mode <= 07777) ||
           error_set(err, ERROR_INVALID, "the mode '%.32s' is not an octal number", step->mode);
}

static bool change(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                   struct error *err)
{
    (void)entry;
    struct copy *copy = context;
    const char *target = copy->step->args[copy->step->n_args - 1];
    copy->target = place_of(copy->stage, tree, target);
    copy->into_folder = text_ends_with(target, "/") || text_ends_with(target, "/.") ||
                        file_is(filetree_find(tree, copy->target, true), S_IFDIR);
    return read_options(copy, tree, err) &&
           (copy->step->kind == CUBE__BUILD_STEP__KIND__WRITE ? write_text(tree, copy, err)
                                                              : copy_files(tree, copy, err));
}

static bool take_upload(void *context, struct error *err)
{
    struct copy *copy = context;
    struct job *job = copy->stage->job;
    if (copy->from || copy->step->kind == CUBE__BUILD_STEP__KIND__WRITE)
        return true;
    copy->upload = job_new_path(job);
    return upload_take(job->order->team, copy->step->files_hash, copy->upload, err);
}

static bool expand_in_place(const struct stage *stage, char **word, bool quotes, struct error *err)
{
    if (!**word)
        return true;
    char *expanded = stage_expand(stage, *word, quotes, err);
    if (expanded) {
        free(*word);
        *word = expanded;
    }
    return expanded;
}

static bool expand_words(const struct stage *stage, Cube__BuildStep *step, struct error *err)
{
    for (size_t i = 0; i < step->n_args; i++) {
        bool is_content = step->kind == CUBE__BUILD_STEP__KIND__WRITE && i == 1;
        if (!expand_in_place(stage, &step->args[i], !is_content, err))
            return false;
    }
    return expand_in_place(stage, &step->user, true, err) &&
           expand_in_place(stage, &step->mode, true, err);
}

/* A key for a step whose result depends on where and as whom the stage stands. */
static struct digest *key_of(const struct stage *stage, const char *kind)
{
    struct digest *key = stage_key(stage, kind);
    digest_add_text(key, stage->job->order->recipe->dockerfile ? "dockerfile" : "sdk");
    digest_add_text(key, stage_user(stage));
    digest_add_text(key, stage->workdir);
    return key;
}

static void free_files(struct copy *copy)
{
    filetree_free(copy->files);
    free(copy->upload);
    free(copy->target);
    message_free(copy->step);
}

bool copy_step(struct stage *stage, const Cube__BuildStep *step, const struct stage *from,
               struct error *err)
{
    auto_cleanup(free_files) struct copy copy = {
        .stage = stage,
        .from = from,
        .step = message_copy(step),
        .dockerfile = stage->job->order->recipe->dockerfile,
    };
    if (copy.dockerfile && !expand_words(stage, copy.step, err))
        return false;

    Cube__BuildStep essence = *copy.step;
    essence.title = "";
    essence.force = false;
    essence.from_stage = 0;
    size_t size;
    auto_free uint8_t *packed = message_pack(&essence, &size);
    struct digest *key = key_of(stage, "copy");
    digest_add(key, packed, size);
    if (from)
        stage_add_layers_to_key(from, key);
    return stage_grow(stage, key, &(struct layer_maker){take_upload, change, &copy}, NULL, err);
}

struct entering {
    const struct stage *stage;
    const char *path;
};

static bool enter(struct filetree *tree, void *context, Cube__BuildCacheEntry *entry,
                  struct error *err)
{
    const struct entering *entering = context;
    entry->workdir = place_of(entering->stage, tree, entering->path);
    /* The user may be one that a later step adds. */
    struct account account;
    if (!account_find(tree, stage_user(entering->stage), &account, NULL))
        account.uid = account.gid = 0;
    return filetree_folder(tree, entry->workdir, account.uid, account.gid, err);
}

bool copy_enter_folder(struct stage *stage, const char *path, struct error *err)
{
    struct digest *key = key_of(stage, "workdir");
    digest_add_text(key, path);
    auto_message Cube__BuildCacheEntry *entry = NULL;
    struct layer_maker maker = {.change = enter, .context = &(struct entering){stage, path}};
    if (!stage_grow(stage, key, &maker, &entry, err))
        return false;
    stage_set(&stage->workdir, entry->workdir);
    return true;
}
