#include "nodelet/image/pull.h"

#include <fcntl.h>
#include <signal.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "nodelet/image/image.h"

enum {
    NAME_MAX_LENGTH = 512,
    POLL_MS = 250,
    LOG_MAX = 1 << 20,
    CAUSE_MAX = 300,
};

/* What skopeo says, and what that means. The first that fits wins. */
static const struct {
    const char *sign;
    enum error_code code;
    const char *meaning;
} causes[] = {
    {"no image found in", ERROR_INVALID,
     "wrong architecture: it has nothing for linux/" IMAGE_ARCHITECTURE},
    {"digest did not match", ERROR_INVALID, "the content does not match its digest"},
    {"does not match provided", ERROR_INVALID, "the content does not match its digest"},
    {"does not match expected", ERROR_INVALID, "the content does not match its digest"},
    {"manifest unknown", ERROR_NOT_FOUND, "the registry has no such image"},
    {"name unknown", ERROR_NOT_FOUND, "the registry has no such image"},
    {"access to the resource is denied", ERROR_NOT_FOUND,
     "the registry has no such image, or wants credentials for it"},
    {"unauthorized", ERROR_FORBIDDEN, "the registry credentials are wrong or missing"},
    {"authentication required", ERROR_FORBIDDEN, "the registry credentials are wrong or missing"},
    {"invalid username", ERROR_FORBIDDEN, "the registry credentials are wrong or missing"},
    {"x509:", ERROR_INVALID, "the registry's certificate is not trusted; see [build] registry_ca"},
    {"HTTP response to HTTPS", ERROR_INVALID,
     "the registry has no TLS; see [build] insecure_registries"},
    {"pinging container registry", ERROR_UNAVAILABLE, "the registry cannot be reached"},
    {"invalid reference format", ERROR_INVALID, "that is not the name of an image"},
};

char *image_registry(const char *image)
{
    return xstrndup(image, strcspn(image, "/"));
}

static bool explain(const char *log_path, struct error *err)
{
    auto_free char *log = file_read(log_path, LOG_MAX, NULL, NULL);
    const char *said = log ? text_trim(log) : "";
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
        if (strcasestr(said, causes[i].sign))
            return error_set(err, causes[i].code, "%s", causes[i].meaning);
    size_t length = strlen(said);
    return error_set(err, ERROR_INVALID, "%s", said + length - MIN(length, CAUSE_MAX));
}

/* A file keeps the password out of the list of processes. */
static bool write_credentials(const struct pull *pull, const char *path, struct error *err)
{
    auto_free char *registry = image_registry(pull->image);
    auto_free char *pair = xasprintf("%s:%s", pull->user, pull->password);
    auto_free char *encoded = xmalloc(BASE64_SIZE(strlen(pair)));
    base64_encode(encoded, pair, strlen(pair));
    auto_json json_t *file = json_pack("{s{s{ss}}}", "auths", registry, "auth", encoded);
    auto_free char *text = json_dumps(file, 0);
    return file_replace_volatile(path, text, strlen(text), 0600, err);
}

/* skopeo takes a tag or a digest, and the digest says more. */
static char *source_of(const char *image)
{
    const char *digest = strchr(image, '@'), *name = strrchr(image, '/');
    if (!digest || !name || digest < name)
        return xasprintf("docker://%s", image);
    return xasprintf("docker://%.*s%s", (int)(name + strcspn(name, ":@") - image), image, digest);
}

static uint64_t size_of_files(const char *path)
{
    uint64_t size = 0;
    auto_closedir DIR *folder = opendir(path);
    struct stat status;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            size += (uint64_t)status.st_size;
    return size;
}

static bool may_go_on(const struct pull *pull, const char *folder, int64_t deadline,
                      struct error *err)
{
    auto_free char *blobs = xasprintf("%s/blobs/sha256", folder);
    if (*pull->cancelled)
        return error_set(err, ERROR_CANCELLED, "cancelled");
    if (size_of_files(folder) + size_of_files(blobs) > pull->max_size)
        return error_set(err, ERROR_TOO_LARGE, "it is over the limit of %llu MiB",
                         (unsigned long long)(pull->max_size / MIB));
    return deadline_left(deadline) > 0 ||
           error_set(err, ERROR_TIMEOUT, "pulling it takes over %lld s",
                     (long long)pull->timeout_ms / 1000);
}

bool image_pull(const struct pull *pull, const char *folder, struct error *err)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789._-/:@[]";
    if (strlen(pull->image) > NAME_MAX_LENGTH || pull->image[strspn(pull->image, allowed)])
        return error_set(err, ERROR_INVALID, "that is not the name of an image");

    auto_free char *source = source_of(pull->image);
    auto_free char *target = xasprintf("oci:%s", folder);
    auto_free char *log_path = xasprintf("%s/log", folder);
    auto_free char *ca_link = xasprintf("%s/ca.crt", folder);
    auto_free char *credentials = xasprintf("%s/auth.json", folder);
    auto_free char *credentials_option = xasprintf("--src-authfile=%s", credentials);
    auto_free char *ca_option = xasprintf("--src-cert-dir=%s", *pull->ca ? folder : "");
    if (!folder_make(folder, 0700, err) || !write_credentials(pull, credentials, err))
        return false;
    auto_close int log = open(log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (log < 0 || (*pull->ca && symlink(pull->ca, ca_link) < 0))
        return error_from_errno(err, "prepare %s", folder);

    pid_t pid = process_start(
        ARGV("setpriv", "--pdeathsig=KILL", "skopeo", "copy", "--quiet", "--remove-signatures",
             "--dest-oci-accept-uncompressed-layers", ca_option,
             *pull->user ? credentials_option : "--src-no-creds",
             pull->insecure ? "--src-tls-verify=false" : "--src-tls-verify=true", source, target),
        &(struct process_options){.errors = log}, err);
    if (pid < 0)
        return false;

    int64_t deadline = deadline_after(pull->timeout_ms);
    int status;
    while (!process_wait(pid, POLL_MS, &status)) {
        if (!may_go_on(pull, folder, deadline, err)) {
            kill(pid, SIGKILL);
            process_wait(pid, TASK_FOREVER, &status);
            return false;
        }
    }
    return status == 0 || explain(log_path, err);
}
