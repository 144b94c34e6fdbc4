#include "nodelet/layer/edit.h"

#include <limits.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/template/path.h"

struct file_attributes edit_attributes(uint32_t mode, uint32_t uid, uint32_t gid)
{
    return (struct file_attributes){
        .mode = mode, .uid = uid, .gid = gid, .modified = {time(NULL), 0}};
}

bool edit_put(struct filetree *tree, const char *path, struct file_node *node, struct error *err)
{
    auto_free char *parent = path_parent(path);
    struct file_node *folder = filetree_folder(tree, parent, 0, 0, err);
    return folder && filetree_put(tree, folder, basename(path), node, err);
}

bool edit_write(struct filetree *tree, const char *path, const struct file_attributes *attributes,
                const char *text, struct error *err)
{
    struct file_node *node = filetree_node(tree, attributes);
    return (!*text || filetree_append(tree, node, text, strlen(text), err)) &&
           edit_put(tree, path, node, err);
}

static struct file_node *clone_node(struct filetree *tree, struct file_node *source,
                                    const struct edit_copying *copying)
{
    if (source->mark)
        return source->mark;
    struct file_attributes attributes = source->attributes;
    if (copying->set_owner) {
        attributes.uid = copying->uid;
        attributes.gid = copying->gid;
    }
    if (copying->mode >= 0 && !file_is(source, S_IFLNK))
        attributes.mode = (attributes.mode & S_IFMT) | (uint32_t)copying->mode;
    struct file_node *node = filetree_node(tree, &attributes);
    node->fd = source->fd;
    node->offset = source->offset;
    node->size = source->size;
    node->target = source->target;
    if (!file_is(source, S_IFDIR))
        source->mark = node;
    return node;
}

bool edit_copy(struct filetree *tree, struct file_node *source, const char *path,
               const struct edit_copying *copying, struct error *err)
{
    bool is_folder = file_is(source, S_IFDIR);
    if (strlen(path) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the path %.100s... is too long", path);
    if (!is_folder && file_is(filetree_find(tree, path, false), S_IFDIR))
        return error_set(err, ERROR_INVALID, "a file cannot replace the folder %.300s", path);
    if ((!is_folder || !file_is(filetree_find(tree, path, true), S_IFDIR)) &&
        !edit_put(tree, path, clone_node(tree, source, copying), err))
        return false;
    return !is_folder || edit_copy_content(tree, source, path, copying, err);
}

bool edit_copy_content(struct filetree *tree, const struct file_node *source, const char *path,
                       const struct edit_copying *copying, struct error *err)
{
    auto_free const struct table_entry **list = filetree_list(source);
    for (size_t i = 0; list[i]; i++) {
        struct file_node *child = filetree_child(source, list[i]->key);
        auto_free char *place = path_join(path, list[i]->key);
        if (child && !edit_copy(tree, child, place, copying, err))
            return false;
    }
    return true;
}
