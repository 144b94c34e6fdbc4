#include "guest/agent/system/claim.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/channel/sha256.h"
#include "common/loop/task.h"
#include "guest/agent/file/sparse.h"
#include "guest/agent/system/identity.h"
#include "guest/agent/system/machine.h"
#include "guest/agent/system/network.h"

enum {
    SETTINGS_FILE_MAX = 4 << 20,
    CLAIM_FILE_VERSION = 1
};

/* Where distributions keep their bundle. The first is made if none exists. */
static const char *const trust_stores[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
};

/* For programs that would otherwise use a bundle of their own. */
static const char *const trust_variables[] = {
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
};

static char *read_or_empty(const char *path)
{
    char *text = file_read(path, SETTINGS_FILE_MAX, NULL, NULL);
    return text ? text : xstrdup("");
}

/* Writing nothing where nothing changes keeps a restored guest's disk and memory shared. */
static bool ensure_content(const char *path, const char *text, struct error *err)
{
    auto_free char *old = read_or_empty(path);
    return text_equal(old, text) || (folder_make("/etc", 0755, err) &&
                                     file_replace_volatile(path, text, strlen(text), 0644, err));
}

/* Until the first claim is over the files are the image's. Writing to one copies it and waits for
 * the disk, and putting another in its place does neither. */
static bool written_before;

/* False unless the new file can be all that the old one was. */
static bool replace_with_more(const char *path, char **text, const char *added)
{
    size_t size = strlen(*text), more = strlen(added);
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
        status.st_uid != 0 || status.st_gid != 0 || (size_t)status.st_size != size ||
        llistxattr(path, NULL, 0) > 0)
        return false;
    /* In place, since a copy of the bundle of authorities costs a hundred page faults. */
    *text = xreallocarray(*text, size + more + 1, 1);
    memcpy(*text + size, added, more + 1);
    return file_replace_volatile(path, *text, size + more, status.st_mode & ALLPERMS, NULL);
}

static bool ensure_part(const char *path, const char *text, struct error *err)
{
    auto_free char *old = read_or_empty(path);
    if (strstr(old, text))
        return true;
    auto_free char *added = xasprintf("%s%s", *old && !text_ends_with(old, "\n") ? "\n" : "", text);
    if (!written_before && replace_with_more(path, &old, added))
        return true;
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0644);
    return (fd >= 0 && file_write_all(fd, added, strlen(added))) ||
           error_from_errno(err, "add to %s", path);
}

/* Several times cheaper than replacing the file. False unless it is there and a plain one. */
static bool overwrite(const char *path, const char *text)
{
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    struct stat status;
    off_t size = (off_t)strlen(text);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           file_write_all(fd, text, (size_t)size) &&
           (status.st_size <= size || ftruncate(fd, size) == 0);
}

static bool write_host_name(const char *name, struct error *err)
{
    auto_free char *line = xasprintf("%s\n", name);
    auto_free char *host = xasprintf("127.0.1.1 %s\n", name);
    auto_free char *old = read_or_empty("/etc/hostname");
    return (text_equal(old, line) || (written_before && overwrite("/etc/hostname", line)) ||
            ensure_content("/etc/hostname", line, err)) &&
           ensure_part("/etc/hosts", "127.0.0.1 localhost\n", err) &&
           ensure_part("/etc/hosts", host, err);
}

/* The first write to an image's file copies it and waits for the disk. A machine that has no name
 * yet gets that done before anybody is waiting for it. */
static void prepare_for_host_name(void)
{
    static const char *const paths[] = {"/etc/hostname", "/etc/hosts"};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        int fd = open(paths[i], O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
        close_fd(&fd);
        free(read_or_empty(paths[i]));
    }
}

static bool write_nameservers(const Cube__AgentClaim *claim, struct error *err)
{
    auto_free char *text = xstrdup("");
    for (size_t i = 0; i < claim->n_nameservers; i++) {
        auto_free char *before = text;
        text = xasprintf("%snameserver %s\n", before, claim->nameservers[i]);
    }
    return ensure_content("/etc/resolv.conf", text, err);
}

static const char *find_trust_store(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(trust_stores); i++)
        if (file_exists(trust_stores[i]))
            return trust_stores[i];
    return trust_stores[0];
}

static bool write_certificates(const char *pem, const char *store, struct error *err)
{
    /* The copy keeps them in the bundle when update-ca-certificates makes that anew. */
    return folder_make("/etc/ssl/certs", 0755, err) && ensure_part(store, pem, err) &&
           folder_make("/usr/local/share/ca-certificates", 0755, err) &&
           ensure_content("/usr/local/share/ca-certificates/cubicle.crt", pem, err);
}

struct settings_job {
    const Cube__AgentClaim *claim;
    const char *trust_store;
    bool host_name, nameservers, certificates;
};

static bool write_settings(void *argument, struct error *err)
{
    struct settings_job *job = argument;
    const Cube__AgentClaim *claim = job->claim;
    if (job->certificates)
        job->trust_store = find_trust_store();
    if (text_empty(claim->hostname))
        prepare_for_host_name();
    return (!job->host_name || write_host_name(claim->hostname, err)) &&
           (!job->nameservers || write_nameservers(claim, err)) &&
           (!job->certificates ||
            write_certificates(claim->ca_certificates, job->trust_store, err));
}

static bool differs(const char *wanted, const char *had)
{
    return !text_empty(wanted) && (!had || !text_equal(wanted, had));
}

/* Only what no earlier claim wrote, so that a resume costs no file access and keeps the user's
 * edits. A full or damaged disk must not make the sandbox unreachable, so failure is only logged.
 */
static void update_settings(const Cube__AgentClaim *claim)
{
    static char *host_name, *nameserver, *certificates;
    const char *first_server = claim->n_nameservers ? claim->nameservers[0] : NULL;
    struct settings_job job = {
        .claim = claim,
        .host_name = differs(claim->hostname, host_name),
        .nameservers = differs(first_server, nameserver),
        .certificates = differs(claim->ca_certificates, certificates),
    };
    struct error err;
    if (!job.host_name && !job.nameservers && !job.certificates)
        return;
    bool written = task_offload(write_settings, &job, &err);
    written_before = true;
    if (!written) {
        log_warn("%s", err.message);
        return;
    }
    if (job.host_name) {
        free(host_name);
        host_name = xstrdup(claim->hostname);
    }
    if (job.nameservers) {
        free(nameserver);
        nameserver = xstrdup(first_server);
    }
    if (job.certificates) {
        free(certificates);
        certificates = xstrdup(claim->ca_certificates);
        for (size_t i = 0; i < ARRAY_SIZE(trust_variables); i++)
            identity_suggest(trust_variables[i], job.trust_store);
    }
}

/* /dev is in memory on both backends, so none of this reaches a layer or a files-only snapshot. */
static bool publish(struct error *err)
{
    uint8_t digest[SHA256_SIZE];
    char token_digest[HEX_SIZE(SHA256_SIZE)] = "";
    sha256(identity_token(), strlen(identity_token()), digest);
    if (*identity_token())
        hex_encode(token_digest, digest, sizeof digest);
    auto_json json_t *claim =
        json_pack("{s:i,s:o,s:s}", "version", CLAIM_FILE_VERSION, "environment",
                  identity_environment_json(), "access_token_sha256", token_digest);
    auto_free char *text = json_dumps(claim, JSON_COMPACT);
    return folder_make(CLAIM_FOLDER, 0755, err) &&
           file_replace_volatile(CLAIM_FILE, text, strlen(text), 0600, err);
}

static bool update_kernel(const Cube__AgentClaim *claim, struct error *err)
{
    if (machine_booted() &&
        !((!claim->entropy.len || machine_reseed(claim->entropy.data, claim->entropy.len, err)) &&
          (!claim->wall_ns || machine_set_clock(claim->wall_ns, err)) && machine_thaw(err) &&
          (!claim->network || network_configure(claim->network, err))))
        return false;
    /* A rootless container has its name from the start, and may not change it. */
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof(name));
    if (differs(claim->hostname, name) && sethostname(claim->hostname, strlen(claim->hostname)) < 0)
        return error_from_errno(err, "set the host name to %s", claim->hostname);
    return true;
}

bool claim_apply(const Cube__AgentClaim *claim, struct error *err)
{
    if (!update_kernel(claim, err) || !identity_update(claim, err))
        return false;
    update_settings(claim);
    struct error failure;
    if (!publish(&failure)) {
        log_warn("%s", failure.message);
        unlink(CLAIM_FILE); /* or a fork would go by its parent's token */
    }
    return sparse_claim(claim->sparse_disk, err);
}
