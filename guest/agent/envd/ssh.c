/* SSH as an upgraded request. The signature in its URL names a user, a public key and an expiry. */
#include "common/base/json.h"
#include "common/base/text.h"
#include "guest/agent/envd/access.h"
#include "guest/agent/envd/envd.h"
#include "guest/agent/process/sshd.h"

#define BASE64_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

enum {
    KEY_MAX = 256
};

bool envd_ssh_check(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    struct account account;
    if (!access_check(exchange, err) || !access_account(exchange, &account, err) ||
        !sshd_check(&account, err))
        return false;
    auto_json json_t *body = json_pack("{s:o}", "user", json_text(account.name));
    return http_reply_json(exchange, 200, body, err);
}

bool envd_ssh(struct http_exchange *exchange, void *context, struct error *err)
{
    (void)context;
    const char *key = http_query(exchange, "key"), *user = http_query(exchange, "username");
    /* What is signed is joined by colons, so with one here a file's signature could pass for it. */
    if (text_empty(key) || key[strspn(key, BASE64_CHARACTERS)] || strlen(key) > KEY_MAX ||
        text_empty(user) || strchr(user, ':') ||
        text_empty(http_query(exchange, "signature_expiration")))
        return error_set(err, ERROR_INVALID,
                         "this needs a key in base64, a username and a signature_expiration");
    struct account account;
    if (!access_check_signed(exchange, "ssh", "key", err) ||
        !access_account(exchange, &account, err))
        return false;
    int socket = sshd_start(&account, key, err);
    return socket >= 0 && envd_join(exchange, socket, err);
}
