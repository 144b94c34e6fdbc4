#include "cubectl/template/context.h"

#include <fcntl.h>
#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/layer/tar_writer.h"
#include "common/template/path.h"
#include "common/template/word.h"
#include "cubectl/frame/client.h"

/* A pass over some of a folder's files, in order of name, that hashes them or archives them. */
struct pass {
    const char *folder;
    const struct ignore_list *ignored;
    json_t *patterns; /* NULL: every file */
    struct digest *digest;
    struct tar_writer *writer;
    /* A source leads through a link, and so perhaps to any other file. */
    bool met_link;
};

static bool is_selected(const struct pass *pass, const char *path, bool partly)
{
    bool selected = !pass->patterns;
    for (size_t i = 0; i < json_array_size(pass->patterns); i++)
        selected |= ignore_pattern_covers(json_string_value(json_array_get(pass->patterns, i)),
                                          path, partly);
    return selected;
}

/* Times and owners are left out, so that a fresh checkout has the same hash. */
static bool hash_file(struct digest *digest, int folder, const char *name,
                      const struct stat *status, const char *path, struct error *err)
{
    digest_add_text(digest, path);
    digest_add(digest, &status->st_mode, sizeof status->st_mode);
    char target[PATH_MAX] = "";
    if (S_ISLNK(status->st_mode) && readlinkat(folder, name, target, sizeof target - 1) < 0)
        return error_from_errno(err, "read the link %s", path);
    digest_add_text(digest, target);
    if (!S_ISREG(status->st_mode))
        return true;
    auto_close int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "open %s", path);
    digest_add(digest, &status->st_size, sizeof status->st_size);
    return digest_add_file(digest, fd, 0, (uint64_t)status->st_size, err) ||
           error_prefix(err, "%s", path);
}

static bool walk(struct pass *pass, const char *prefix, struct error *err);

static bool visit(struct pass *pass, int folder, const char *prefix, const char *name,
                  struct error *err)
{
    auto_free char *path = xasprintf("%s%s%s", prefix, *prefix ? "/" : "", name);
    bool excluded = ignore_excludes(pass->ignored, path);
    if (text_equal(name, ".") || text_equal(name, "..") || !is_selected(pass, path, true) ||
        (excluded && !pass->ignored->has_exceptions))
        return true;
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_from_errno(err, "read %s", path);
    if (!excluded) {
        pass->met_link |= S_ISLNK(status.st_mode) && !is_selected(pass, prefix, false);
        if (pass->writer ? !tar_writer_add(pass->writer, folder, name, &status, path, err)
                         : !hash_file(pass->digest, folder, name, &status, path, err))
            return false;
    }
    return !S_ISDIR(status.st_mode) || walk(pass, path, err);
}

static bool walk(struct pass *pass, const char *prefix, struct error *err)
{
    auto_free char *path = xasprintf("%s/%s", pass->folder, prefix);
    auto_close int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_free struct dirent **entries = NULL;
    int count = folder < 0 ? -1 : scandirat(folder, ".", &entries, NULL, alphasort);
    bool walked = count >= 0 || error_from_errno(err, "open %s", path);
    for (int i = 0; i < count; i++) {
        walked = walked && visit(pass, folder, prefix, entries[i]->d_name, err);
        free(entries[i]);
    }
    return walked;
}

static bool hash_files(struct pass *pass, char hash[DIGEST_TEXT_SIZE], struct error *err)
{
    pass->digest = digest_new();
    bool walked = walk(pass, "", err);
    digest_finish(pass->digest, hash);
    return walked;
}

static bool write_piece(const void *data, size_t size, void *file, struct error *err)
{
    return fwrite(data, 1, size, file) == size || error_from_errno(err, "write a temporary file");
}

static bool archive_files(struct pass *pass, FILE *file, struct error *err)
{
    pass->writer = tar_writer_new(0, write_piece, file);
    bool written = walk(pass, "", err) && tar_writer_finish(pass->writer, err);
    tar_writer_free(take_pointer(&pass->writer));
    return written;
}

/* *url stays NULL if the cluster has those files. */
static bool find_upload(const char *template_id, const char *hash, char **url, struct error *err)
{
    auto_free char *path = client_path("/templates/%s/files/%s", template_id, hash);
    auto_json json_t *reply = NULL;
    if (!client_call("GET", path, NULL, &reply, err))
        return false;
    if (!json_is_true(json_object_get(reply, "present")))
        *url = xstrdup(json_get_text(reply, "url"));
    return true;
}

static bool send_file(const char *url, FILE *file, struct error *err)
{
    off_t size = fseeko(file, 0, SEEK_END) == 0 ? ftello(file) : -1;
    if (size < 0 || fseeko(file, 0, SEEK_SET) < 0)
        return error_from_errno(err, "read the archive");
    return client_send(&(struct client_request){"PUT", url, .file = file, .size = (size_t)size},
                       NULL, err);
}

static bool upload_files(const char *template_id, struct pass *pass, char hash[DIGEST_TEXT_SIZE],
                         struct error *err)
{
    if (!hash_files(pass, hash, err))
        return false;
    if (pass->met_link) {
        pass->patterns = NULL;
        if (!hash_files(pass, hash, err))
            return false;
    }
    auto_free char *url = NULL;
    if (!find_upload(template_id, hash, &url, err))
        return false;
    if (!url)
        return true;
    auto_fclose FILE *file = tmpfile();
    if (!file)
        return error_from_errno(err, "make a temporary file");
    return archive_files(pass, file, err) && send_file(url, file, err);
}

static const char *no_variable(const char *name, const void *context)
{
    (void)name, (void)context;
    return NULL;
}

/* The step's sources, or NULL if only the node can tell what they are. */
static json_t *patterns_of(const json_t *args)
{
    auto_json json_t *patterns = json_array();
    for (size_t i = 0; i + 1 < json_array_size(args); i++) {
        const char *word = json_string_value(json_array_get(args, i));
        auto_free char *plain = word_expand(word, true, no_variable, NULL, NULL);
        if (!plain || strchr(word, '$'))
            return NULL;
        auto_free char *clean = path_join("/", plain);
        json_array_append_new(patterns, json_text(clean + 1));
    }
    return take_pointer(&patterns);
}

bool context_upload(const char *template_id, const char *folder, const struct ignore_list *ignored,
                    json_t *stages, struct error *err)
{
    for (size_t i = 0; i < json_array_size(stages); i++) {
        json_t *steps = json_object_get(json_array_get(stages, i), "steps");
        for (size_t j = 0; j < json_array_size(steps); j++) {
            json_t *step = json_array_get(steps, j);
            const char *type = json_get_text(step, "type");
            if (!(text_equal(type, "COPY") || text_equal(type, "ADD")) ||
                json_object_get(step, "fromStage"))
                continue;
            auto_json json_t *patterns = patterns_of(json_object_get(step, "args"));
            char hash[DIGEST_TEXT_SIZE];
            if (!upload_files(template_id, &(struct pass){folder, ignored, .patterns = patterns},
                              hash, err))
                return false;
            json_object_set_new(step, "filesHash", json_string(hash));
        }
    }
    return true;
}

bool context_upload_image(const char *template_id, const char *path, char hash[DIGEST_TEXT_SIZE],
                          struct error *err)
{
    struct stat status;
    auto_fclose FILE *file = fopen(path, "re");
    if (!file || fstat(fileno(file), &status) < 0)
        return error_from_errno(err, "open %s", path);
    if (S_ISDIR(status.st_mode))
        return upload_files(template_id, &(struct pass){path, .ignored = &(struct ignore_list){0}},
                            hash, err);

    struct digest *digest = digest_new();
    bool read = digest_add_file(digest, fileno(file), 0, (uint64_t)status.st_size, err);
    digest_finish(digest, hash);
    auto_free char *url = NULL;
    return read && find_upload(template_id, hash, &url, err) && (!url || send_file(url, file, err));
}
