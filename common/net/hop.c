#include "common/net/hop.h"

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/http/url.h"
#include "common/net/range.h"

enum {
    SOCKS_VERSION = 5,
    SOCKS_NO_LOGIN = 0,
    SOCKS_PASSWORD = 2,
    SOCKS_LOGIN_VERSION = 1,
    SOCKS_CONNECT = 1,
    SOCKS_IPV4 = 1,
    SOCKS_NAME = 3,
    SOCKS_IPV6 = 4,
    CONNECT_REPLY_MAX = 8192,
};

static bool decode_into(char out[HOP_CREDENTIAL_SIZE], const char *text)
{
    auto_free char *decoded = url_decode(text, strlen(text), false);
    return decoded && text_copy(out, HOP_CREDENTIAL_SIZE, decoded);
}

bool hop_parse_url(const char *url, struct hop *hop, struct error *err)
{
    *hop = (struct hop){.socks = text_after(url, "socks5://") != NULL};
    const char *rest = text_after(url, hop->socks ? "socks5://" : "http://");
    auto_free char *copy = xstrdup(rest ? rest : "");
    if (text_ends_with(copy, "/"))
        copy[strlen(copy) - 1] = '\0';
    char *at = strrchr(copy, '@');
    bool ok = address_split(at ? at + 1 : copy, hop->host, sizeof(hop->host), &hop->port);
    if (at) {
        *at = '\0';
        char *password = copy;
        ok = ok && decode_into(hop->username, strsep(&password, ":")) &&
             decode_into(hop->password, password ? password : "");
    }
    /* The URL is not repeated, since it may hold a password. */
    return ok || error_set(err, ERROR_INVALID,
                           "a proxy is http:// or socks5://, then [USER:PASSWORD@]HOST:PORT");
}

struct dialogue {
    struct transport *transport;
    int64_t deadline;
    struct error *err;
};

static bool say(struct dialogue *dialogue, const void *data, size_t size)
{
    return transport_write(dialogue->transport, data, size, deadline_left(dialogue->deadline),
                           dialogue->err);
}

/* Never reads ahead: what follows belongs to the connection that is being opened. */
static bool hear(struct dialogue *dialogue, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = transport_read(dialogue->transport, (char *)data + done, size - done,
                                       deadline_left(dialogue->deadline), dialogue->err);
        if (count == 0)
            return error_set(dialogue->err, ERROR_UNAVAILABLE, "it closed the connection");
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static uint8_t *put_text(uint8_t *at, const char *text)
{
    *at = (uint8_t)strlen(text);
    return mempcpy(at + 1, text, *at);
}

static bool socks_log_in(struct dialogue *dialogue, const struct hop *hop)
{
    bool named = !text_empty(hop->username);
    const uint8_t offer[] = {SOCKS_VERSION, named ? 2 : 1, SOCKS_NO_LOGIN, SOCKS_PASSWORD};
    uint8_t reply[2];
    if (!say(dialogue, offer, 2U + offer[1]) || !hear(dialogue, reply, sizeof(reply)))
        return false;
    if (reply[0] != SOCKS_VERSION)
        return error_set(dialogue->err, ERROR_UNAVAILABLE, "it does not speak SOCKS5");
    if (reply[1] == SOCKS_NO_LOGIN)
        return true;
    if (reply[1] != SOCKS_PASSWORD || !named)
        return error_set(dialogue->err, ERROR_UNAVAILABLE, "it wants another kind of login");
    uint8_t login[1 + 2 * HOP_CREDENTIAL_SIZE] = {SOCKS_LOGIN_VERSION};
    uint8_t *end = put_text(put_text(login + 1, hop->username), hop->password);
    if (!say(dialogue, login, (size_t)(end - login)) || !hear(dialogue, reply, sizeof(reply)))
        return false;
    return reply[1] == 0 || error_set(dialogue->err, ERROR_UNAVAILABLE, "it refused the password");
}

static bool socks_connect(struct dialogue *dialogue, const char *host, uint16_t port)
{
    uint8_t message[4 + 1 + UINT8_MAX + 2] = {SOCKS_VERSION, SOCKS_CONNECT, 0, SOCKS_NAME};
    uint8_t *end;
    uint32_t address;
    if (address_parse(host, &address)) {
        message[3] = SOCKS_IPV4;
        end = mempcpy(message + 4, &(uint32_t){htonl(address)}, sizeof(address));
    } else {
        end = put_text(message + 4, host);
    }
    end = mempcpy(end, &(uint16_t){htons(port)}, sizeof(port));
    if (!say(dialogue, message, (size_t)(end - message)) || !hear(dialogue, message, 5))
        return false;
    if (message[1] != 0)
        return error_set(dialogue->err, ERROR_UNAVAILABLE, "it answered with error %d", message[1]);
    /* The address that it bound, of which one byte has been read, and the port. */
    size_t left = message[3] == SOCKS_IPV4 ? 3 : message[3] == SOCKS_IPV6 ? 15 : message[4];
    return hear(dialogue, message, left + sizeof(port));
}

static bool http_connect(struct dialogue *dialogue, const struct hop *hop, const char *host,
                         uint16_t port)
{
    char login[2 * HOP_CREDENTIAL_SIZE], encoded[BASE64_SIZE(sizeof(login))], field[1024] = "";
    if (!text_empty(hop->username)) {
        text_format(login, sizeof(login), "%s:%s", hop->username, hop->password);
        base64_encode(encoded, login, strlen(login));
        text_format(field, sizeof(field), "Proxy-Authorization: Basic %s\r\n", encoded);
    }
    auto_free char *request =
        xasprintf("CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n%s\r\n", host, port, host, port, field);
    if (!say(dialogue, request, strlen(request)))
        return false;
    char reply[CONNECT_REPLY_MAX] = "";
    for (size_t size = 0; size < 4 || memcmp(reply + size - 4, "\r\n\r\n", 4) != 0; size++) {
        if (size == sizeof(reply) - 1)
            return error_set(dialogue->err, ERROR_UNAVAILABLE, "its reply is too long");
        if (!hear(dialogue, reply + size, 1))
            return false;
    }
    const char *status = text_after(reply, "HTTP/1.") ? strchr(reply, ' ') : NULL;
    if (!status)
        return error_set(dialogue->err, ERROR_UNAVAILABLE, "it does not speak HTTP");
    return status[1] == '2' ||
           error_set(dialogue->err, ERROR_UNAVAILABLE, "it answered with status%.4s", status);
}

bool hop_open(const struct hop *hop, struct transport *transport, const char *host, uint16_t port,
              int64_t timeout_ms, struct error *err)
{
    struct dialogue dialogue = {transport, deadline_after(timeout_ms), err};
    bool ok = hop->socks ? socks_log_in(&dialogue, hop) && socks_connect(&dialogue, host, port)
                         : http_connect(&dialogue, hop, host, port);
    return ok || error_prefix(err, "the proxy %s:%u", hop->host, hop->port);
}
