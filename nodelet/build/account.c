#include "nodelet/build/account.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "nodelet/layer/edit.h"

enum {
    DATABASE_MAX = 4 << 20,
    FIRST_ID = 1000,
    FIELD_COUNT = 7,
};

enum field {
    NAME = 0,
    ID = 2,
    GROUP_ID = 3,
    HOME = 5,
};

static char *read_database(const struct filetree *tree, const char *path)
{
    const struct file_node *node = filetree_find(tree, path, true);
    char *text = file_is(node, S_IFREG) ? filetree_read(node, DATABASE_MAX, NULL) : NULL;
    return text ? text : xstrdup("");
}

/* Cuts the next line into its fields. */
static bool next_row(char **rest, const char *fields[FIELD_COUNT])
{
    char *line = strsep(rest, "\n");
    if (!line)
        return false;
    for (int i = 0; i < FIELD_COUNT; i++)
        fields[i] = line ? strsep(&line, ":") : "";
    return true;
}

static bool to_id(const char *text, uint32_t *id)
{
    int64_t number;
    if (!text_to_int(text, 0, UINT32_MAX - 1, &number))
        return false;
    *id = (uint32_t)number;
    return true;
}

/* A number need not be listed. */
static bool look_up(const struct filetree *tree, const char *path, const char *name,
                    struct account *found)
{
    auto_free char *text = read_database(tree, path);
    *found = (struct account){.home = "/"};
    bool numeric = to_id(name, &found->uid);
    const char *fields[FIELD_COUNT];
    for (char *rest = text; next_row(&rest, fields);) {
        if (text_equal(fields[numeric ? ID : NAME], name) && to_id(fields[ID], &found->uid)) {
            to_id(fields[GROUP_ID], &found->gid);
            text_copy(found->home, sizeof found->home, *fields[HOME] == '/' ? fields[HOME] : "/");
            return true;
        }
    }
    return numeric || text_equal(name, "root");
}

bool account_find(const struct filetree *tree, const char *owner, struct account *account,
                  struct error *err)
{
    auto_free char *user = xstrdup(owner);
    char *group = strchr(user, ':');
    if (group)
        *group++ = '\0';
    if (!look_up(tree, "/etc/passwd", user, account))
        return error_set(err, ERROR_INVALID, "there is no user '%.64s'", user);
    if (text_empty(group))
        return true;
    struct account other;
    if (!look_up(tree, "/etc/group", group, &other))
        return error_set(err, ERROR_INVALID, "there is no group '%.64s'", group);
    account->gid = other.uid;
    return true;
}

static uint32_t free_id(const struct filetree *tree, const char *path)
{
    auto_free char *text = read_database(tree, path);
    uint32_t id, highest = FIRST_ID;
    bool first_taken = false;
    const char *fields[FIELD_COUNT];
    for (char *rest = text; next_row(&rest, fields);) {
        if (to_id(fields[ID], &id) && id < 60000) {
            first_taken |= id == FIRST_ID;
            highest = MAX(highest, id);
        }
    }
    return first_taken ? highest + 1 : FIRST_ID;
}

/* `first` starts a file that is missing or empty. */
static bool add_row(struct filetree *tree, const char *path, const char *first, const char *row,
                    struct error *err)
{
    const struct file_node *node = filetree_find(tree, path, true);
    struct file_attributes attributes =
        file_is(node, S_IFREG) ? node->attributes : edit_attributes(S_IFREG | 0644, 0, 0);
    auto_free char *old = read_database(tree, path);
    auto_free char *text = xasprintf("%s%s%s\n", *old ? old : first,
                                     *old && !text_ends_with(old, "\n") ? "\n" : "", row);
    return edit_write(tree, path, &attributes, text, err);
}

static bool add_home(struct filetree *tree, uint32_t uid, uint32_t gid, struct error *err)
{
    static const char home[] = "/home/" ACCOUNT_DEFAULT;
    struct file_node *skeleton = filetree_find(tree, "/etc/skel", true);
    struct edit_copying copying = {.set_owner = true, .uid = uid, .gid = gid, .mode = -1};
    if (!filetree_folder(tree, "/home", 0, 0, err) || !filetree_folder(tree, home, uid, gid, err))
        return false;
    if (!file_is(skeleton, S_IFDIR))
        return true;
    /* Only plain files: a folder could hold the home itself. */
    auto_free const struct table_entry **list = filetree_list(skeleton);
    for (size_t i = 0; list[i]; i++) {
        struct file_node *file = filetree_child(skeleton, list[i]->key);
        auto_free char *path = xasprintf("%s/%s", home, list[i]->key);
        if (!file_is(file, S_IFREG))
            continue;
        if (!edit_copy(tree, file, path, &copying, err))
            return false;
        file->mark = NULL;
    }
    return true;
}

bool account_add_default(struct filetree *tree, struct error *err)
{
    struct account group;
    if (look_up(tree, "/etc/passwd", ACCOUNT_DEFAULT, &group))
        return true;
    bool has_group = look_up(tree, "/etc/group", ACCOUNT_DEFAULT, &group);
    uint32_t uid = free_id(tree, "/etc/passwd");
    uint32_t gid = has_group ? group.uid : free_id(tree, "/etc/group");

    auto_free char *user_row =
        xasprintf(ACCOUNT_DEFAULT ":x:%u:%u::/home/" ACCOUNT_DEFAULT ":%s", uid, gid,
                  filetree_find(tree, "/bin/bash", true) ? "/bin/bash" : "/bin/sh");
    auto_free char *group_row = xasprintf(ACCOUNT_DEFAULT ":x:%u:", gid);
    struct file_attributes rule = edit_attributes(S_IFREG | 0440, 0, 0);
    return add_row(tree, "/etc/passwd", "root:x:0:0::/root:/bin/sh\n", user_row, err) &&
           (has_group || add_row(tree, "/etc/group", "root:x:0:\n", group_row, err)) &&
           (!filetree_find(tree, "/etc/shadow", true) ||
            add_row(tree, "/etc/shadow", "", ACCOUNT_DEFAULT ":*:::::::", err)) &&
           edit_write(tree, "/etc/sudoers.d/" ACCOUNT_DEFAULT, &rule,
                      ACCOUNT_DEFAULT " ALL=(ALL:ALL) NOPASSWD: ALL\n", err) &&
           add_home(tree, uid, gid, err);
}
