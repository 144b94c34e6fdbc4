#include "guest/agent/system/account.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum {
    DATABASE_MAX = 4 << 20,
    LINE_SIZE = 8192,
    ID_MAX = INT32_MAX
};

enum field {
    FIELD_NAME = 0,
    FIELD_ID = 2,
    FIELD_USER_GID = 3,
    FIELD_GROUP_MEMBERS = 3,
    FIELD_USER_HOME = 5,
    FIELD_COUNT = 7,
};

struct record {
    char line[LINE_SIZE];
    char *fields[FIELD_COUNT];
    int64_t id;
};

static char *read_database(const char *path)
{
    struct stat status;
    /* Opening a pipe put in its place would never return. */
    bool regular = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    char *text = regular ? file_read(path, DATABASE_MAX, NULL, NULL) : NULL;
    return text ? text : xstrdup("");
}

void accounts_load(struct accounts *accounts)
{
    accounts->users = read_database("/etc/passwd");
    accounts->groups = read_database("/etc/group");
}

void accounts_release(struct accounts *accounts)
{
    free(take_pointer(&accounts->users));
    free(take_pointer(&accounts->groups));
}

/* Passes over lines that have no numeric id. Missing fields are empty. */
static bool next_record(const char **cursor, struct record *record)
{
    while (**cursor) {
        size_t length = strcspn(*cursor, "\n");
        size_t kept = MIN(length, sizeof(record->line) - 1);
        memcpy(record->line, *cursor, kept);
        record->line[kept] = '\0';
        *cursor += length + ((*cursor)[length] == '\n');

        char *rest = record->line;
        for (size_t i = 0; i < FIELD_COUNT; i++)
            record->fields[i] = rest ? strsep(&rest, ":") : record->line + kept;
        if (text_to_int(record->fields[FIELD_ID], 0, ID_MAX, &record->id))
            return true;
    }
    return false;
}

/* By id if `name` is NULL. */
static bool find_record(const char *database, const char *name, int64_t id, struct record *record)
{
    while (next_record(&database, record))
        if (name ? text_equal(record->fields[FIELD_NAME], name) : record->id == id)
            return true;
    return false;
}

static bool needs_no_entry(const char *name, int64_t *id)
{
    *id = 0;
    return text_equal(name, "root") || text_to_int(name, 0, ID_MAX, id);
}

static bool find_user(const char *users, const char *name, struct account *account)
{
    struct record record;
    int64_t id;
    bool numeric = needs_no_entry(name, &id);
    if (find_record(users, name, 0, &record) ||
        (numeric && find_record(users, NULL, id, &record))) {
        int64_t gid = 0;
        const char *home = record.fields[FIELD_USER_HOME];
        if (!text_to_int(record.fields[FIELD_USER_GID], 0, ID_MAX, &gid))
            return false;
        account->uid = (uid_t)record.id;
        account->gid = (gid_t)gid;
        text_copy(account->name, sizeof(account->name), record.fields[FIELD_NAME]);
        text_copy(account->home, sizeof(account->home), home[0] == '/' ? home : "/");
        return true;
    }
    account->uid = (uid_t)id;
    account->gid = 0;
    text_copy(account->name, sizeof(account->name), name);
    text_copy(account->home, sizeof(account->home), "/");
    return numeric;
}

static bool find_group(const char *groups, const char *name, gid_t *gid)
{
    struct record record;
    if (!find_record(groups, name, 0, &record) && !needs_no_entry(name, &record.id))
        return false;
    *gid = (gid_t)record.id;
    return true;
}

static void add_memberships(const char *groups, struct account *account)
{
    struct record record;
    account->groups[0] = account->gid;
    account->group_count = 1;
    while (account->group_count < ACCOUNT_GROUPS_MAX && next_record(&groups, &record))
        for (char *rest = record.fields[FIELD_GROUP_MEMBERS]; rest && record.id != account->gid;)
            if (text_equal(strsep(&rest, ","), account->name)) {
                account->groups[account->group_count++] = (gid_t)record.id;
                break;
            }
}

bool accounts_find(const struct accounts *accounts, const char *user, struct account *account,
                   struct error *err)
{
    auto_free char *name = xstrdup(user);
    char *group = strchr(name, ':');
    if (group)
        *group++ = '\0';
    if (!*name || !find_user(accounts->users, name, account))
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "invalid username: the sandbox has no user '%s'", name);
    if (!text_empty(group) && !find_group(accounts->groups, group, &account->gid))
        return error_set(err, ERROR_UNAUTHENTICATED, "the sandbox has no group '%s'", group);
    add_memberships(accounts->groups, account);
    return true;
}

static void name_of(const char *database, uint32_t id, char name[ACCOUNT_NAME_SIZE])
{
    struct record record;
    if (find_record(database, NULL, id, &record))
        text_copy(name, ACCOUNT_NAME_SIZE, record.fields[FIELD_NAME]);
    else
        text_format(name, ACCOUNT_NAME_SIZE, "%u", id);
}

void accounts_user_name(const struct accounts *accounts, uid_t uid, char name[ACCOUNT_NAME_SIZE])
{
    name_of(accounts->users, uid, name);
}

void accounts_group_name(const struct accounts *accounts, gid_t gid, char name[ACCOUNT_NAME_SIZE])
{
    name_of(accounts->groups, gid, name);
}

bool account_find(const char *user, struct account *account, struct error *err)
{
    auto_accounts struct accounts accounts;
    accounts_load(&accounts);
    return accounts_find(&accounts, user, account, err);
}
