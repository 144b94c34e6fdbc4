#include "nodelet/image/pull.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "common/base/alloc.h"
#include "common/base/confine.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "nodelet/image/image.h"

#define CREDENTIALS "auth.json"

enum {
    NAME_MAX_LENGTH = 512,
    POLL_MS = 250,
    LOG_MAX = 1 << 20,
    CAUSE_MAX = 300,
    AUTHORITY_MAX = 4 << 20,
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

/* The original may be for root's eyes only. */
static bool copy_authority(const char *path, const char *folder, struct error *err)
{
    size_t size;
    auto_free char *text = file_read(path, AUTHORITY_MAX, &size, err);
    auto_free char *copy = xasprintf("%s/ca.crt", folder);
    return text && file_replace_volatile(copy, text, size, 0644, err);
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
    auto_free char *credentials = xasprintf("%s/" CREDENTIALS, folder);
    if (!folder_make(folder, 0700, err) || !write_credentials(pull, credentials, err) ||
        (*pull->ca && !copy_authority(pull->ca, folder, err)))
        return false;
    /* It has no name, so nothing else can be put in its place. */
    auto_close int log = filetree_open_nameless(folder);
    if (log < 0)
        return error_from_errno(err, "prepare %s", folder);
    auto_free char *log_path = xasprintf("/proc/self/fd/%d", log);

    pid_t pid = process_start(
        ARGV("/proc/self/exe", PULL_OPTION, "skopeo", "copy", "--quiet", "--remove-signatures",
             "--dest-oci-accept-uncompressed-layers",
             *pull->ca ? "--src-cert-dir=." : "--src-cert-dir=",
             *pull->user ? "--src-authfile=" CREDENTIALS : "--src-no-creds",
             pull->insecure ? "--src-tls-verify=false" : "--src-tls-verify=true", source, "oci:."),
        &(struct process_options){.errors = log, .directory = folder}, err);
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

/* skopeo goes by whole paths, and only root can follow the folder's. */
static bool move_in(struct error *err)
{
    uid_t id = CONFINE_OWN_ID;
    if (chown(".", id, id) < 0 || chown(CREDENTIALS, id, id) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount(".", "/tmp", NULL, MS_BIND, NULL) < 0 || chdir("/tmp") < 0)
        return error_from_errno(err, "give skopeo its folder");
    static const char *const folders[] = {"HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
                                          "XDG_RUNTIME_DIR"};
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        setenv(folders[i], "/tmp", true);
    return true;
}

_Noreturn void image_pull_main(char **argv)
{
    struct error err;
    if ((!confine_is_root() || move_in(&err)) && confine_user(&err)) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* only now: a change of user clears it */
        execvp(*argv, argv);
        error_format_errno(&err, "run skopeo");
    }
    fprintf(stderr, "%s\n", err.message);
    _exit(1);
}
