#include "cubectl/cluster/credentials.h"

#include <openssl/x509v3.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "common/tls/certificate.h"

#define SYSTEM_AUTHORITIES "/etc/ssl/certs/ca-certificates.crt"
#define PEM_MAX (16 * MIB)

enum {
    AUTHORITY_DAYS = 3650,
    SERVER_DAYS = 397,
    RENEWAL_DAYS = 90
};

static bool is_saved(const char *stem)
{
    auto_free char *path = xasprintf("%s.pem", stem);
    return file_exists(path);
}

static bool prepare_authority(struct certificate *authority, struct error *err)
{
    auto_free char *stem = paths_in_home("tls/ca");
    auto_free char *name = xasprintf("Cubicle cluster %s", paths_home_tag());
    if (is_saved(stem))
        return certificate_load(authority, stem, err);
    return certificate_make_authority(authority, name, AUTHORITY_DAYS, err) &&
           certificate_save(authority, stem, err);
}

static bool prepare_server(const struct certificate *authority, const char *domain,
                           struct error *err)
{
    auto_free char *stem = paths_in_home("tls/server");
    auto_free char *host = xstrndup(domain, strcspn(domain, ":"));
    auto_free char *wildcard = xasprintf("*.%s", host);
    const char *names[] = {host, wildcard, "localhost", "127.0.0.1", "::1"};
    auto_cleanup(certificate_clear) struct certificate server = {0};
    if (is_saved(stem)) {
        if (!certificate_load(&server, stem, err))
            return false;
        if (X509_check_issued(authority->x509, server.x509) != X509_V_OK ||
            certificate_covers(&server, names, ARRAY_SIZE(names), RENEWAL_DAYS))
            return true;
        certificate_clear(&server);
    }
    return certificate_issue(authority, names, ARRAY_SIZE(names), SERVER_DAYS, &server, err) &&
           certificate_save(&server, stem, err);
}

/* SSL_CERT_FILE replaces what a program trusts, so the file must hold the system's too. */
static bool prepare_bundle(struct error *err)
{
    auto_free char *ours_path = paths_in_home("tls/ca.pem");
    auto_free char *ours = file_read(ours_path, PEM_MAX, NULL, err);
    if (!ours)
        return false;
    auto_free char *system = file_read(SYSTEM_AUTHORITIES, PEM_MAX, NULL, NULL);
    auto_free char *bundle = xasprintf("%s%s", ours, system ? system : "");
    auto_free char *path = paths_in_home("tls/trusted.pem");
    return file_replace_volatile(path, bundle, strlen(bundle), 0644, err);
}

bool credentials_prepare(const char *domain, struct error *err)
{
    auto_free char *folder = paths_in_home("tls");
    auto_cleanup(certificate_clear) struct certificate authority = {0};
    return folder_make(folder, 0755, err) && prepare_authority(&authority, err) &&
           prepare_server(&authority, domain, err) && prepare_bundle(err) &&
           layout_prepare(ACCOUNT_ROOT, err);
}
