#include "scheduler/member/roster.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/cluster/link.h"

enum {
    /* A revocation outlasts its certificates by this, for slow clocks and open connections. */
    REVOCATION_MARGIN_MS = 7 * 24 * 3600 * 1000
};

static const char *const schema[] = {
    "CREATE TABLE members (name TEXT PRIMARY KEY, enrolment TEXT NOT NULL, roles INT NOT NULL,"
    " joined_at INT NOT NULL, expires_at INT NOT NULL);"
    "CREATE TABLE revocations (enrolment TEXT PRIMARY KEY, expires_at INT NOT NULL)",
};

static struct table members;
static Cube__Revocations *revocations;
static struct task_mutex changing;

struct member *roster_find(const char *name)
{
    return table_get(&members, name);
}

const struct table *roster_table(void)
{
    return &members;
}

const Cube__Revocations *roster_revocations(void)
{
    return revocations;
}

bool roster_judge(const struct peer *peer, struct error *err)
{
    const struct member *member = roster_find(peer->name);
    return text_equal(peer->enrolment, PEER_CONTROL) ||
           (member && text_equal(member->enrolment, peer->enrolment)) ||
           error_set(err, ERROR_FORBIDDEN,
                     "%s has been removed from the cluster, and must join it again", peer->name);
}

static bool load_revocations(struct error *err)
{
    const Cube__Revocations empty = CUBE__REVOCATIONS__INIT;
    auto_message Cube__Revocations *loaded = message_copy(&empty);
    struct digest *digest = digest_new();
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT enrolment FROM revocations ORDER BY enrolment"));
    while (store_next(&rows)) {
        array_append(loaded->enrolments, loaded->n_enrolments, xstrdup(store_text(&rows, 0)));
        digest_add_text(digest, store_text(&rows, 0));
    }
    char text[DIGEST_TEXT_SIZE];
    digest_finish(digest, text);
    message_set_text(&loaded->digest, text);
    if (!store_done(&rows, err))
        return false;
    message_free(revocations);
    revocations = take_pointer(&loaded);
    return true;
}

/* `next` is NULL to leave nobody in its place. */
static bool replace(const char *name, const struct member *next, const struct store_statement *also,
                    struct error *err)
{
    task_mutex_hold(&changing);
    const struct member none = {0}, *added = next ? next : &none;
    const struct store_statement *statements[] = {
        SQL("DELETE FROM revocations WHERE expires_at < ?", clock_wall_ms() - REVOCATION_MARGIN_MS),
        SQL("INSERT INTO revocations SELECT enrolment, expires_at FROM members WHERE name = ?",
            name),
        SQL("DELETE FROM members WHERE name = ?", name),
        SQL("INSERT INTO members VALUES (?, ?, ?, ?, ?)", name, added->enrolment, added->roles,
            added->joined_at, added->expires_at),
        also,
    };
    if (!store_write_all(statements, ARRAY_SIZE(statements) - (next ? 0 : 2), NULL, err))
        return false;
    free(table_remove(&members, name));
    if (next)
        table_put(&members, name, xmemdup(next, sizeof(*next)));
    link_review();
    return load_revocations(err);
}

bool roster_add(const struct member *member, const struct store_statement *also, struct error *err)
{
    return replace(member->name, member, also, err);
}

bool roster_remove(const char *name, struct error *err)
{
    return replace(name, NULL, NULL, err);
}

bool roster_extend(const struct peer *peer, int64_t expires_at, struct error *err)
{
    task_mutex_hold(&changing);
    if (!roster_judge(peer, err))
        return false;
    struct member *member = roster_find(peer->name);
    expires_at = MAX(expires_at, member->expires_at);
    if (!store_write(
            SQL("UPDATE members SET expires_at = ? WHERE name = ?", expires_at, peer->name), NULL,
            err))
        return false;
    member->expires_at = expires_at;
    return true;
}

static bool load_members(struct error *err)
{
    auto_rows struct store_rows rows =
        store_read(SQL("SELECT name, enrolment, roles, joined_at, expires_at FROM members"));
    while (store_next(&rows)) {
        struct member *member = xnew(struct member);
        text_copy(member->name, sizeof(member->name), store_text(&rows, 0));
        text_copy(member->enrolment, sizeof(member->enrolment), store_text(&rows, 1));
        member->roles = (unsigned)store_int(&rows, 2);
        member->joined_at = store_int(&rows, 3);
        member->expires_at = store_int(&rows, 4);
        table_put(&members, member->name, member);
    }
    return store_done(&rows, err);
}

bool roster_start(struct error *err)
{
    link_set_judge(roster_judge);
    return store_migrate("members", schema, ARRAY_SIZE(schema), err) && load_members(err) &&
           load_revocations(err);
}
