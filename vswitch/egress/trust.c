#include "vswitch/egress/trust.h"

#include <openssl/err.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/net/settings.h"
#include "common/tls/certificate.h"
#include "common/tls/session.h"

enum {
    /* Paused sandboxes and snapshots hold a copy, so it must last. */
    AUTHORITY_DAYS = 30 * 365,
    LEAF_DAYS = 7,
    LEAVES_FRESH_MS = 24 * 3600 * 1000,
    LEAVES_MAX = 512,
    HANDSHAKE_TIMEOUT_MS = 15000,
};

static struct certificate authority;
static char *authority_pem;
static struct table leaves; /* of SSL_CTX, by name */

/* Reading the host's authorities takes tens of milliseconds, so it is left until they are needed.
 */
static SSL_CTX *host_trust(struct error *err)
{
    static SSL_CTX *context;
    if (!context)
        context = tls_client_context(
            text_empty(network_settings()->trust) ? NULL : network_settings()->trust, err);
    return context;
}

bool trust_start(struct error *err)
{
    auto_free char *stem = paths_in_home("vswitch/ca");
    auto_free char *path = xasprintf("%s.pem", stem);
    bool ready = file_exists(path) ? certificate_load(&authority, stem, err)
                                   : certificate_make_authority(&authority, "Cubicle egress proxy",
                                                                AUTHORITY_DAYS, err) &&
                                         certificate_save(&authority, stem, err);
    authority_pem = ready ? file_read(path, 64 * KIB, NULL, err) : NULL;
    return authority_pem && (text_empty(network_settings()->trust) || host_trust(err));
}

const char *trust_authority_pem(void)
{
    return authority_pem;
}

static void free_context(void *context)
{
    SSL_CTX_free(context);
}

static SSL_CTX *leaf_for(const char *name, struct error *err)
{
    static int64_t fresh_until;
    if (leaves.count >= LEAVES_MAX || clock_wall_ms() >= fresh_until) {
        table_clear(&leaves, free_context);
        fresh_until = clock_wall_ms() + LEAVES_FRESH_MS;
    }
    SSL_CTX *context = table_get(&leaves, name);
    if (context)
        return context;
    auto_cleanup(certificate_clear) struct certificate leaf = {0};
    if (!certificate_issue(&authority, &name, 1, LEAF_DAYS, &leaf, err))
        return NULL;
    context = tls_server_context(NULL, NULL, err);
    if (!context)
        return NULL;
    SSL_CTX_use_certificate(context, leaf.x509);
    SSL_CTX_use_PrivateKey(context, leaf.key);
    table_put(&leaves, name, context);
    return context;
}

bool trust_accept(struct transport *guest, const char *name, struct error *err)
{
    SSL_CTX *context = leaf_for(name, err);
    return context && tls_accept(guest, context, HANDSHAKE_TIMEOUT_MS * time_scale(), err);
}

static SSL_CTX *context_trusting(const char *ca_pem, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    BIO *text = BIO_new_mem_buf(ca_pem, -1);
    if (!context || !text)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    bool any = false;
    for (X509 *certificate; (certificate = PEM_read_bio_X509(text, NULL, NULL, ""));) {
        any |= X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
        X509_free(certificate);
    }
    BIO_free(text);
    ERR_clear_error();
    if (any)
        return context;
    SSL_CTX_free(context);
    error_format(err, ERROR_INVALID, "caCert holds no PEM certificate");
    return NULL;
}

bool trust_check_authorities(const char *ca_pem, struct error *err)
{
    SSL_CTX *context = context_trusting(ca_pem, err);
    bool ok = context != NULL;
    SSL_CTX_free(context);
    return ok;
}

bool trust_connect(struct transport *server, const char *name, const char *ca_pem,
                   struct error *err)
{
    SSL_CTX *context = text_empty(ca_pem) ? host_trust(err) : context_trusting(ca_pem, err);
    bool ok =
        context && tls_connect(server, context, name, HANDSHAKE_TIMEOUT_MS * time_scale(), err);
    if (!text_empty(ca_pem))
        SSL_CTX_free(context);
    return ok;
}
