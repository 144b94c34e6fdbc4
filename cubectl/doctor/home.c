/* The daemons of this machine, and their files. */
#include <limits.h>
#include <netdb.h>
#include <openssl/x509.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/config/layout.h"
#include "common/config/paths.h"
#include "common/loop/daemon.h"
#include "common/tls/certificate.h"
#include "cubectl/cluster/join.h"
#include "cubectl/cluster/local.h"
#include "cubectl/cluster/service.h"
#include "cubectl/cluster/systemd.h"
#include "cubectl/doctor/check.h"

enum {
    NOTICE_DAYS = 14,
    BACKUP_DAYS = 2,
    DAY_SECONDS = 24 * 3600,
};

static void check_settings(struct finding *finding)
{
    auto_free char *path = paths_in_home("cubicle.conf");
    auto_free char *real = realpath(path, NULL);
    struct error err;
    if (!config_load(path, &err) || !service_check_all(&err))
        found_failure(finding, "correct that line", "%s", err.message);
    else if (systemd_manages_home() && !(real && text_equal(real, SYSTEMD_SETTINGS)))
        found_warning(finding,
                      "move the settings there, and run ln -sf " SYSTEMD_SETTINGS
                      " " PATHS_SYSTEM_HOME,
                      SYSTEMD_SETTINGS " is not read, since %s is not a link to it", path);
    else
        found_ok(finding, "every daemon accepts %s", real ? real : "the defaults");
}

static bool runs_replaced_program(pid_t pid)
{
    auto_free char *link = xasprintf("/proc/%d/exe", pid);
    char target[PATH_MAX] = "";
    return readlink(link, target, sizeof(target) - 1) > 0 && text_ends_with(target, " (deleted)");
}

static void check_daemons(struct finding *finding)
{
    found_ok(finding, "all run");
    for (const char *const *program = service_programs; *program; program++) {
        pid_t pid = daemon_running(*program);
        auto_free char *restart = systemd_manages_home()
                                      ? xasprintf("run systemctl restart %s", *program)
                                      : xasprintf("run kill %d, and then cubectl up", pid);
        if (!pid && cluster_runs(*program))
            found_failure(finding, "run cubectl up", "%s is not running", *program);
        else if (pid && runs_replaced_program(pid))
            found_warning(finding, restart, "%s still runs the program from before an upgrade",
                          *program);
    }
}

static void check_accounts(struct finding *finding)
{
    struct error err;
    found_ok(finding, "only the nodelet and the switch's helper are root");
    for (const char *const *program = service_programs; *program; program++) {
        pid_t pid = daemon_running(*program);
        auto_free char *folder = xasprintf("/proc/%d", pid);
        struct stat process;
        if (pid && account_of_program(*program) != ACCOUNT_ROOT && stat(folder, &process) == 0 &&
            process.st_uid == 0)
            found_warning(finding,
                          "move the home to a folder that others can enter, and restart it",
                          "%s runs as root; its log says why", *program);
    }
    if (!layout_check(&err))
        found_failure(finding, "run cubectl prepare", "%s", err.message);
}

static void check_boot(struct finding *finding)
{
    if (!systemd_manages_home())
        found_warning(finding, "install the package, whose units do",
                      "nothing starts the daemons after a crash or a reboot");
    else if (!systemd_starts_at_boot())
        found_warning(finding, "run cubectl up", "the daemons do not start at boot");
    else
        found_ok(finding, "systemd starts the daemons at boot");
}

static void check_membership(struct finding *finding)
{
    struct error err;
    if (!cluster_is_joined())
        found_nothing(finding, "this is the control machine");
    else if (cluster_settings_load(&err) && join_await_scheduler(&err))
        found_ok(finding, "the scheduler at %s knows this machine as %s",
                 cluster_settings()->scheduler, cluster_settings()->name);
    else
        found_failure(finding,
                      "open the cluster's ports in both directions, or join again with a new token",
                      "%s", err.message);
}

static void check_backup(struct finding *finding)
{
    const char *fix = "run cubectl backup FILE every day, and keep the file elsewhere";
    auto_free char *path = paths_in_home("last-backup");
    struct stat stamp = {0};
    bool made = stat(path, &stamp) == 0;
    int days = (int)((time(NULL) - stamp.st_mtime) / DAY_SECONDS);
    if (cluster_is_joined())
        found_nothing(finding, "the database is on the control machine");
    else if (!made)
        found_warning(finding, fix, "none has been made");
    else if (days >= BACKUP_DAYS)
        found_warning(finding, fix, "the last is %d days old", days);
    else
        found_ok(finding, "the last is less than %d days old", BACKUP_DAYS);
}

static bool serves_clients(struct finding *finding)
{
    bool serves = cluster_runs("cube-api") || cluster_runs("cube-proxy");
    if (!serves)
        found_nothing(finding, "this machine serves no clients");
    return serves;
}

/* As clients name a sandbox's port, without the proxy's own port. */
static char *name_of_a_sandbox(void)
{
    auto_free char *domain = local_setting("api", "domain");
    return xasprintf("80-doctor.%.*s", (int)strcspn(domain, ":"), domain);
}

static void check_certificate(struct finding *finding)
{
    if (!serves_clients(finding))
        return;
    const char *fix = "replace tls/server.pem and tls/server.key, unless the cluster's authority "
                      "issued them; then run cubectl prepare";
    auto_free char *stem = paths_in_home("tls/server");
    auto_free char *name = name_of_a_sandbox();
    auto_cleanup(certificate_clear) struct certificate server = {0};
    struct error err;
    int days = 0, seconds = 0;
    if (!certificate_load(&server, stem, &err)) {
        found_failure(finding, fix, "%s", err.message);
        return;
    }
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(server.x509));
    found_ok(finding, "it covers *%s for %d more days", strchr(name, '.'), days);
    if (X509_check_private_key(server.x509, server.key) != 1)
        found_failure(finding, fix, "%s.key is not the key of %s.pem", stem, stem);
    else if (days < 0 || seconds < 0)
        found_failure(finding, fix, "%s.pem has expired", stem);
    else if (!certificate_covers(&server, (const char *[]){name}, 1, 0))
        found_failure(finding, fix, "%s.pem does not cover *%s", stem, strchr(name, '.'));
    else if (days < NOTICE_DAYS)
        found_warning(finding, fix, "%s.pem expires in %d days", stem, days);
}

static void check_names(struct finding *finding)
{
    if (!serves_clients(finding))
        return;
    auto_free char *name = name_of_a_sandbox();
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(name, NULL, NULL, &addresses) == 0) {
        found_ok(finding, "*%s resolves", strchr(name, '.'));
        freeaddrinfo(addresses);
        return;
    }
    found_warning(
        finding,
        text_ends_with(name, ".localhost") ? "run apt-get install libnss-myhostname"
                                           : "add a wildcard DNS record that points to the proxies",
        "*%s does not resolve, so sandboxes' ports cannot be reached by name", strchr(name, '.'));
}

static void check_exposure(struct finding *finding)
{
    static const char *const sections[] = {"api", "proxy"};
    if (!serves_clients(finding))
        return;
    found_ok(finding, "plain HTTP is served to this machine alone");
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
        auto_free char *address = local_setting(sections[i], "listen");
        if (!text_equal(address, "off") && !text_after(address, "127.") &&
            !text_after(address, "[::1]:") && !text_after(address, "localhost:"))
            found_warning(finding, "serve other machines on listen_tls",
                          "[%s] listen is %s, so keys cross the network unencrypted", sections[i],
                          address);
    }
}

const struct check home_checks[] = {
    {"settings", NEEDS_HOME, check_settings},       {"daemons", NEEDS_HOME, check_daemons},
    {"accounts", NEEDS_HOME, check_accounts},       {"boot", NEEDS_HOME, check_boot},
    {"membership", NEEDS_HOME, check_membership},   {"backup", NEEDS_HOME, check_backup},
    {"certificate", NEEDS_HOME, check_certificate}, {"dns", NEEDS_HOME, check_names},
    {"exposure", NEEDS_HOME, check_exposure},       {0},
};
