#include "api-gw/frame/auth.h"

#include <strings.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/rate.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/tls/digest.h"
#include "proto/control.pb-c.h"

enum {
    TRUST_MS = 2000,
    KEYS_KNOWN_MAX = 10000,
};

struct known_key {
    struct identity identity;
    int64_t requests_per_second;
    int64_t trusted_until; /* on the monotonic clock */
};

static const char *const needs[] = {
    [API_WRITE] = "a key with the role member or admin",
    [API_ADMIN] = "a key with the role admin",
    [API_OPERATOR] = "an admin key of the team default",
};

struct team_load {
    struct rate rate;
    size_t requests;
};

static struct table known_keys, team_loads;
static size_t team_requests_max = SIZE_MAX;
static uint64_t generation;

void auth_forget(void)
{
    table_clear(&known_keys, free);
    generation++;
}

static const char *presented_key(const struct http_exchange *exchange)
{
    const char *key = http_header(exchange, "X-API-Key");
    const char *authorization = http_header(exchange, "Authorization");
    if (text_empty(key) && authorization && strncasecmp(authorization, "Bearer ", 7) == 0)
        return authorization + 7;
    return key;
}

static enum api_access access_of(const Cube__Caller *caller)
{
    if (caller->is_operator)
        return API_OPERATOR;
    if (caller->role == CUBE__ROLE__ROLE_ADMIN)
        return API_ADMIN;
    return caller->role == CUBE__ROLE__ROLE_MEMBER ? API_WRITE : API_READ;
}

static bool look_up(char *digest, struct known_key *key, struct error *err)
{
    const struct known_key *cached = table_get(&known_keys, digest);
    if (cached && cached->trusted_until > clock_monotonic_ms()) {
        *key = *cached;
        return true;
    }

    uint64_t asked_in = generation;
    Cube__KeyDigest request = CUBE__KEY_DIGEST__INIT;
    request.digest = digest;
    auto_message Cube__Caller *caller = NULL;
    if (!api_call(&cube__teams__descriptor, "Authenticate", &request, &caller, API_CALL_READ, err))
        return false;
    int64_t life = caller->expires_at ? caller->expires_at - clock_wall_ms() : TRUST_MS;
    *key = (struct known_key){
        .identity.access = access_of(caller),
        .requests_per_second = caller->requests_per_second,
        .trusted_until = clock_monotonic_ms() + MIN(life, TRUST_MS),
    };
    text_copy(key->identity.team, sizeof key->identity.team, caller->team);
    text_copy(key->identity.key_id, sizeof key->identity.key_id, caller->key_id);
    text_copy(key->identity.key_name, sizeof key->identity.key_name, caller->key_name);

    if (known_keys.count >= KEYS_KNOWN_MAX)
        table_clear(&known_keys, free);
    /* An answer from before a revocation must not be kept after it. */
    if (asked_in == generation)
        free(table_put(&known_keys, digest, xmemdup(key, sizeof *key)));
    return true;
}

static bool enter(const struct known_key *key, struct error *err)
{
    const char *team = key->identity.team;
    struct team_load *load = table_get(&team_loads, team);
    if (!load) {
        load = xnew(struct team_load);
        table_put(&team_loads, team, load);
    }
    if (load->requests >= team_requests_max)
        return error_set(err, ERROR_QUOTA, "team %s already has %zu requests in progress", team,
                         load->requests);
    if (!rate_take(&load->rate, key->requests_per_second, clock_monotonic_ns()))
        return error_set(err, ERROR_QUOTA, "team %s has a quota of %jd requests a second", team,
                         (intmax_t)key->requests_per_second);
    load->requests++;
    return true;
}

void auth_leave(const struct identity *caller)
{
    ((struct team_load *)table_get(&team_loads, caller->team))->requests--;
}

void auth_limit_teams(size_t requests)
{
    team_requests_max = requests;
}

bool auth_admit(struct http_exchange *exchange, enum api_access needed, struct identity *caller,
                struct error *err)
{
    const char *secret = presented_key(exchange);
    if (text_empty(secret))
        return error_set(err, ERROR_UNAUTHENTICATED, "the request has no API key in X-API-Key");
    char digest[DIGEST_TEXT_SIZE];
    digest_text(digest, secret, strlen(secret));
    struct known_key key;
    if (!look_up(digest, &key, err))
        return false;
    *caller = key.identity;
    if (key.identity.access < needed)
        return error_set(err, ERROR_FORBIDDEN, "this needs %s", needs[needed]);
    return enter(&key, err);
}
