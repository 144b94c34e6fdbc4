#include "common/cluster/member.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/cluster/link.h"

enum {
    SYNC_INTERVAL_MS = 2000,
    SYNC_TIMEOUT_MS = 10000,
    REVOCATIONS_VERSION = 1,
};

static struct {
    enum peer_role role;
    const char *name;
    struct rpc_client *scheduler;
    struct identity identity;
    Cube__Revocations *revocations;
    struct table revoked;
    struct error failure; /* the last that was logged */
    void (*changed)(void *);
} self;

const char *member_scheduler_url(void)
{
    static char *url;
    if (!url && cluster_is_joined())
        url = peer_url(PEER_SCHEDULER, PEER_CONTROL, cluster_settings()->scheduler);
    return url;
}

struct rpc_client *member_scheduler(void)
{
    return self.scheduler;
}

static bool connect_scheduler(struct error *err)
{
    auto_free char *local = rpc_local_url("scheduler");
    const char *remote = member_scheduler_url();
    self.scheduler = rpc_client_new(remote ? remote : local, "the scheduler", err);
    return self.scheduler != NULL;
}

static bool judge(const struct peer *peer, struct error *err)
{
    return !table_get(&self.revoked, peer->enrolment) ||
           error_set(err, ERROR_FORBIDDEN, "%s has been removed from the cluster", peer->name);
}

static void announce_change(void)
{
    if (self.changed)
        task_start(self.changed, NULL);
}

static void use_revocations(const Cube__Revocations *revocations)
{
    message_free(self.revocations);
    self.revocations = message_copy(revocations);
    table_clear(&self.revoked, NULL);
    for (size_t i = 0; i < revocations->n_enrolments; i++)
        table_put(&self.revoked, revocations->enrolments[i], &self);
    link_review();
    announce_change();
}

static void use_identity(struct identity *identity)
{
    identity_clear(&self.identity);
    self.identity = *identity;
    *identity = (struct identity){0};
    link_set_identity(&self.identity);
    announce_change();
}

static bool load_identity(enum peer_role role, struct error *err)
{
    auto_free char *path = cluster_role_path(role, "identity.pem");
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return error_set(err, ERROR_CONFLICT, "this machine has not joined as a %s",
                         peer_role_name(role));
    auto_identity struct identity identity = {0};
    if (!identity_load(&identity, path, err))
        return false;
    use_identity(&identity);
    return true;
}

/* So that a daemon which starts while the scheduler is down still refuses those machines. */
static bool load_revocations(struct error *err)
{
    auto_free char *path = cluster_role_path(self.role, "revoked");
    if (!file_exists(path))
        return true;
    auto_message Cube__Revocations *stored =
        message_load(path, &cube__revocations__descriptor, err);
    if (stored && stored->version != REVOCATIONS_VERSION)
        return error_set(err, ERROR_CORRUPT, "%s is of a version that this program cannot read",
                         path);
    if (stored)
        use_revocations(stored);
    return stored != NULL;
}

static bool save_revocations(void *revocations, struct error *err)
{
    auto_free char *path = cluster_role_path(self.role, "revoked");
    Cube__Revocations stored = *(const Cube__Revocations *)revocations;
    stored.version = REVOCATIONS_VERSION;
    return message_save(path, &stored, err);
}

static bool save_identity(void *identity, struct error *err)
{
    auto_free char *path = cluster_role_path(self.role, "identity.pem");
    return identity_save(identity, path, err);
}

static bool renew(struct identity *next, const Cube__MemberNews *news, struct error *err)
{
    if (!identity_finish(next, news->certificate, news->authority, err))
        return false;
    /* A full disk must not cost a running daemon its place in the cluster. */
    bool saved = !cluster_is_joined() || task_offload(save_identity, next, err);
    use_identity(next);
    log_info("took a new certificate");
    return saved;
}

static bool sync_once(struct error *err)
{
    auto_identity struct identity next = {0};
    auto_der ProtobufCBinaryData public_key = {0};
    if (identity_is_due(&self.identity))
        public_key = identity_begin(&next);
    Cube__MemberSync request = CUBE__MEMBER_SYNC__INIT;
    request.revocations_digest = self.revocations ? self.revocations->digest : "";
    request.public_key = public_key;
    request.role = (char *)peer_role_name(self.role);
    request.name = (char *)self.name;
    auto_message Cube__MemberNews *news = NULL;
    const struct rpc_options options = {.timeout_ms = SYNC_TIMEOUT_MS, .read_only = true};
    if (!rpc_call(self.scheduler, &cube__members__descriptor, "Sync", &request, &news, &options,
                  err))
        return false;
    if (news->revocations)
        use_revocations(news->revocations);
    return (!public_key.data || renew(&next, news, err)) &&
           (!news->revocations || !cluster_is_joined() ||
            task_offload(save_revocations, news->revocations, err));
}

static void sync_and_report(void)
{
    struct error err = {0};
    if (!sync_once(&err) && !text_equal(err.message, self.failure.message))
        log_warn("stay in the cluster: %s", err.message);
    self.failure = err;
}

static void keep_in_sync(void *unused)
{
    (void)unused;
    if (cluster_is_joined())
        sync_and_report();
    for (;;) {
        task_sleep(SYNC_INTERVAL_MS);
        sync_and_report();
    }
}

bool member_start(enum peer_role role, const char *name, struct error *err)
{
    self.role = role;
    self.name = name;
    link_set_judge(judge);
    bool joined = cluster_is_joined();
    if ((joined && (!load_identity(role, err) || !load_revocations(err))) ||
        !connect_scheduler(err))
        return false;
    if (!joined && !*cluster_settings()->address)
        return true;
    if (!joined)
        sync_and_report();
    task_start(keep_in_sync, NULL);
    return true;
}

void member_on_change(void (*changed)(void *))
{
    self.changed = changed;
}

char *member_identity_text(void)
{
    return self.identity.own.x509 ? identity_encode(&self.identity) : xstrdup("");
}

Cube__Revocations *member_copy_revocations(void)
{
    return self.revocations ? message_copy(self.revocations) : NULL;
}

bool member_stand_in(const char *text, const Cube__Revocations *revocations, struct error *err)
{
    auto_identity struct identity identity = {0};
    if (*text && !identity_decode(&identity, text, err))
        return false;
    link_set_judge(judge);
    if (*text)
        use_identity(&identity);
    if (revocations)
        use_revocations(revocations);
    return true;
}
