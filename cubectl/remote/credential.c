#include "cubectl/remote/credential.h"

#include <inttypes.h>
#include <openssl/ec.h>
#include <openssl/obj_mac.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/signature.h"
#include "common/channel/ssh_key.h"
#include "common/config/paths.h"
#include "cubectl/frame/client.h"

/* What ssh_config or the shell would read as more than a character of a path. */
#define SPECIAL "\"'\\$%\r\n"
#define TICKET "ticket.json"

enum {
    TICKET_VERSION = 1,
    POINT_SIZE = 65,
};

static const char *const file_names[] = {"key", "known_hosts", "config", TICKET};

/* In base64, as RFC 5656 lays it out: the type, the curve and the point, each after its length. */
static char *public_key(const struct ssh_key *key)
{
    static const char head[] = "\0\0\0\x13" SSH_KEY_TYPE "\0\0\0\x08"
                               "nistp256\0\0\0\x41";
    uint8_t blob[sizeof(head) - 1 + POINT_SIZE];
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = curve ? EC_POINT_new(curve) : NULL;
    BIGNUM *scalar = BN_bin2bn(key->scalar, sizeof(key->scalar), NULL);
    if (!point || !scalar || !EC_POINT_mul(curve, point, scalar, NULL, NULL, NULL) ||
        EC_POINT_point2oct(curve, point, POINT_CONVERSION_UNCOMPRESSED,
                           mempcpy(blob, head, sizeof(head) - 1), POINT_SIZE, NULL) != POINT_SIZE)
        abort(); /* out of memory */
    BN_clear_free(scalar);
    EC_POINT_free(point);
    EC_GROUP_free(curve);
    char *text = xmalloc(BASE64_SIZE(sizeof(blob)));
    base64_encode(text, blob, sizeof(blob));
    return text;
}

static char *make_ticket(const struct credential *credential, const struct envd *envd,
                         const struct ssh_key *key)
{
    auto_free char *public = public_key(key);
    auto_free char *expiration = xasprintf("%" PRId64, credential->expires_at);
    Cube__FileSignature url = CUBE__FILE_SIGNATURE__INIT;
    url.path = public;
    url.operation = "ssh";
    url.user = (char *)credential->user;
    url.expiration = expiration;
    auto_free char *signature = signature_make(&url, envd->token);
    auto_free char *target =
        client_path("/ssh?key=%s&username=%s&signature_expiration=%s&signature=%s", public,
                    url.user, expiration, signature);
    auto_free char *authority = realpath(envd->authority, NULL);
    auto_json json_t *ticket = json_pack(
        "{si so so so ss sI}", "version", TICKET_VERSION, "sandboxID", json_text(envd->id), "url",
        json_text(envd->url), "authority", json_text(authority), "target", target, "expiresAt",
        (json_int_t)credential->expires_at);
    return json_dumps(ticket, JSON_INDENT(2));
}

static char *make_entry(const struct credential *credential, const char *id, const char *program)
{
    const char *folder = credential->folder;
    return xasprintf("Host %s\n"
                     "  User %s\n"
                     "  ProxyCommand '%s' ssh-proxy '%s'\n"
                     "  IdentityFile \"%s/key\"\n"
                     "  IdentitiesOnly yes\n"
                     "  HostKeyAlias %s\n"
                     "  HostKeyAlgorithms " SSH_KEY_TYPE "\n"
                     "  UserKnownHostsFile \"%s/known_hosts\"\n"
                     "  StrictHostKeyChecking yes\n"
                     "  UpdateHostKeys no\n"
                     "  ForwardAgent no\n"
                     "  ForwardX11 no\n"
                     "  ServerAliveInterval 30\n",
                     credential->host, credential->user, program, folder, folder, id, folder);
}

static bool check(const struct credential *credential, const char *id, const char *program,
                  struct error *err)
{
    /* The user's name is the sandbox's word, and must not become a line of ssh_config. */
    const char *names[] = {id, credential->user}, *paths[] = {credential->folder, program};
    for (size_t i = 0; i < 2; i++) {
        if (!text_is_name(names[i], CREDENTIAL_NAME_MAX))
            return error_set(err, ERROR_INVALID, "'%s' cannot be a name in ssh_config", names[i]);
        if (strpbrk(paths[i], SPECIAL))
            return error_set(err, ERROR_INVALID,
                             "ssh_config cannot name %s: it has a quote, \\, $, %% or a newline",
                             paths[i]);
    }
    return true;
}

char *credential_issue(const struct credential *credential, const struct envd *envd,
                       struct error *err)
{
    auto_free char *program = paths_program("cubectl");
    if (!check(credential, envd->id, program, err) || !folder_make(credential->folder, 0700, err))
        return NULL;
    char secret[65];
    random_hex(secret, sizeof(secret));
    struct ssh_key ours = ssh_key_derive(secret), theirs = ssh_key_derive(envd->token);
    auto_free char *key = ssh_key_file(&ours);
    auto_free char *host_key = public_key(&theirs);
    auto_free char *known = xasprintf("%s " SSH_KEY_TYPE " %s\n", envd->id, host_key);
    auto_free char *entry = make_entry(credential, envd->id, program);
    auto_free char *ticket = make_ticket(credential, envd, &ours);
    const char *texts[ARRAY_SIZE(file_names)] = {key, known, entry, ticket};
    for (size_t i = 0; i < ARRAY_SIZE(file_names); i++) {
        auto_free char *path = xasprintf("%s/%s", credential->folder, file_names[i]);
        if (!file_replace_volatile(path, texts[i], strlen(texts[i]), 0600, err))
            return NULL;
    }
    return take_pointer(&entry);
}

json_t *credential_ticket(const char *folder, struct error *err)
{
    auto_free char *path = xasprintf("%s/" TICKET, folder);
    auto_free char *text = file_read(path, MIB, NULL, err);
    auto_json json_t *ticket = text ? json_loads(text, 0, NULL) : NULL;
    if (json_integer_value(json_object_get(ticket, "version")) == TICKET_VERSION &&
        text_after(json_get_text(ticket, "target"), "/ssh?"))
        return take_pointer(&ticket);
    if (text)
        error_format(err, ERROR_CORRUPT, "%s is damaged, or of a later version", path);
    return NULL;
}

void credential_sweep(const char *parent, int64_t before)
{
    auto_closedir DIR *folders = opendir(parent);
    for (const struct dirent *found; folders && (found = readdir(folders));) {
        auto_free char *folder = xasprintf("%s/%s", parent, found->d_name);
        auto_json json_t *ticket = *found->d_name == '.' ? NULL : credential_ticket(folder, NULL);
        if (!ticket || json_integer_value(json_object_get(ticket, "expiresAt")) >= before)
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(file_names); i++) {
            auto_free char *path = xasprintf("%s/%s", folder, file_names[i]);
            unlink(path);
        }
        rmdir(folder);
    }
}
