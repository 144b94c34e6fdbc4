#include "scheduler/member/authority.h"

#include <openssl/x509.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/cluster/link.h"
#include "common/cluster/settings.h"
#include "scheduler/store/store.h"

enum {
    AUTHORITY_DAYS = 30 * 365,
    CHECK_MS = 2000
};

static const char *const schema[] = {
    "CREATE TABLE authority (identity TEXT NOT NULL)",
};

/* It is its own authority. */
static struct identity root;
static struct identity own;

const X509 *authority_certificate(void)
{
    return root.authority;
}

bool authority_certify(const struct peer *peer, ProtobufCBinaryData public_key,
                       ProtobufCBinaryData *certificate, struct error *err)
{
    return identity_certify(&root.own, peer, public_key, cluster_settings()->certificate_seconds,
                            certificate, err);
}

int64_t authority_horizon(void)
{
    return clock_wall_ms() + cluster_settings()->certificate_seconds * 1000;
}

static bool renew_own(struct error *err)
{
    static const struct peer scheduler = {
        .role = PEER_SCHEDULER, .name = PEER_CONTROL, .enrolment = PEER_CONTROL};
    identity_clear(&own);
    auto_der ProtobufCBinaryData key = identity_begin(&own), certificate = {0};
    auto_der ProtobufCBinaryData authority = identity_der(root.authority);
    if (!authority_certify(&scheduler, key, &certificate, err) ||
        !identity_finish(&own, certificate, authority, err))
        return false;
    link_set_identity(&own);
    return true;
}

static void keep_fresh(void *unused)
{
    (void)unused;
    for (;;) {
        task_sleep(CHECK_MS);
        struct error err;
        if (identity_is_due(&own) && !renew_own(&err))
            log_error("renew the scheduler's certificate: %s", err.message);
    }
}

static bool load_root(struct error *err)
{
    auto_rows struct store_rows rows = store_read(SQL("SELECT identity FROM authority"));
    if (!store_next(&rows))
        return store_done(&rows, err);
    return identity_decode(&root, store_text(&rows, 0), err) ||
           error_prefix(err, "read the cluster's authority");
}

static bool make_root(struct error *err)
{
    char tag[17];
    random_hex(tag, sizeof(tag));
    auto_free char *name = xasprintf("Cubicle machines %s", tag);
    if (!certificate_make_authority(&root.own, name, AUTHORITY_DAYS, err))
        return false;
    root.authority = X509_dup(root.own.x509);
    auto_free char *text = identity_encode(&root);
    return store_write(SQL("INSERT INTO authority VALUES (?)", text), NULL, err);
}

bool authority_start(struct error *err)
{
    if (!store_migrate("authority", schema, ARRAY_SIZE(schema), err) || !load_root(err) ||
        (!root.authority && !make_root(err)) || !renew_own(err))
        return false;
    task_start(keep_fresh, NULL);
    return true;
}
