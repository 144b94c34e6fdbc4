#include "cubectl/template/build.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"
#include "cubectl/template/context.h"
#include "cubectl/template/dockerfile.h"
#include "cubectl/template/first_use.h"

enum {
    /* How long a gateway or scheduler that restarts is waited for. */
    OUTAGE_MAX_MS = 30000,
    RETRY_US = 250000,
};

const struct command_option build_options[] = {
    {"file", "PATH", "the Dockerfile (default: the one in FOLDER)"},
    {"image", "NAME", "use this image from a registry as it is, with no Dockerfile"},
    {"archive", "PATH", "the same for an OCI layout, or a tar of one or from `docker save`"},
    {"build-arg", "KEY=VALUE", "a value for an ARG; may be repeated"},
    {"target", "STAGE", "the stage to build (default: the last)"},
    {"authfile", "PATH", "registry credentials, as `docker login` or `skopeo login` stores them"},
    {"start", "COMMAND", "what runs in each sandbox (default: CMD and ENTRYPOINT)"},
    {"ready", "COMMAND", "what succeeds once that is ready (default: HEALTHCHECK)"},
    {"cpus", "N", "for its sandboxes (default 2)"},
    {"memory", "MIB", "for its sandboxes (default 1024)"},
    {"disk", "MIB", "free space in its sandboxes (default and least: 4096)"},
    {"pool", "N", "sandboxes to keep started even with no demand (default 0)"},
    {"backend", "NAME", "the only one that it is built and run on: microvm, gvisor or container"},
    {"no-cache", NULL, "pull every image and run every step again"},
    {0},
};

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    interrupted = number;
}

static void print_line(const char *text)
{
    output_text(stderr, text, true);
    fputc('\n', stderr);
}

static void warn(const char *message)
{
    fputs("warning: ", stderr);
    print_line(message);
}

static const char *folder_of(const struct invocation *call)
{
    return call->operand_count > 1 ? call->operands[1] : ".";
}

static char *dockerfile_path(const struct invocation *call)
{
    const char *path = invocation_option(call, "file");
    return path ? xstrdup(path) : xasprintf("%s/Dockerfile", folder_of(call));
}

static json_t *read_dockerfile(const struct invocation *call, struct error *err)
{
    auto_json json_t *arguments = json_object();
    if (!invocation_pairs(call, "build-arg", arguments, err))
        return NULL;
    auto_free char *path = dockerfile_path(call);
    size_t size;
    auto_free char *text = file_read(path, DOCKERFILE_MAX, &size, err);
    if (!text)
        return NULL;
    struct dockerfile_options options = {arguments, invocation_option(call, "target"), warn};
    json_t *recipe = dockerfile_translate(text, size, &options, err);
    if (!recipe)
        error_format_prefix(err, "%s", path);
    return recipe;
}

static json_t *read_recipe(const struct invocation *call, struct error *err)
{
    const char *image = invocation_option(call, "image"),
               *archive = invocation_option(call, "archive");
    bool of_dockerfile = call->operand_count > 1 || invocation_option(call, "file") ||
                         invocation_option(call, "target") || invocation_option(call, "build-arg");
    if (!!image + !!archive + of_dockerfile > 1 || (image && !*image)) {
        error_format(err, ERROR_INVALID, "give one of --image, --archive and a Dockerfile");
        return NULL;
    }
    if (!image && !archive)
        return read_dockerfile(call, err);
    return json_pack("{s[{so*}]}", "stages", "fromImage", image ? json_text(image) : NULL);
}

/* The "auth" that the file has for an image's registry, or "". */
static const char *find_login(const json_t *logins, const char *image)
{
    size_t length = strcspn(image, "/");
    bool has_host =
        image[length] && (strcspn(image, ".:") < length || text_after(image, "localhost/"));
    auto_free char *host = has_host ? xstrndup(image, length) : xstrdup("docker.io");
    const json_t *login = json_object_get(logins, host);
    if (!login && text_equal(host, "docker.io"))
        login = json_object_get(logins, "https://index.docker.io/v1/");
    return json_get_text(login, "auth");
}

static bool add_logins(const char *path, json_t *stages, struct error *err)
{
    auto_json json_t *file = json_load_file(path, 0, NULL);
    const json_t *logins = json_object_get(file, "auths");
    if (!logins)
        return error_set(err, ERROR_INVALID, "%s is not a JSON file with \"auths\"", path);
    for (size_t i = 0; i < json_array_size(stages); i++) {
        json_t *stage = json_array_get(stages, i);
        const char *image = json_get_text(stage, "fromImage"), *login = find_login(logins, image);
        if (!*image || !*login)
            continue;
        auto_free char *pair = xcalloc(1, strlen(login) + 1);
        size_t size;
        char *colon = base64_decode(pair, &size, login, strlen(login)) ? strchr(pair, ':') : NULL;
        if (!colon)
            return error_set(err, ERROR_INVALID, "%s has a damaged entry for %s", path, image);
        *colon = '\0';
        json_object_set_new(stage, "fromImageRegistry",
                            json_pack("{ss so so}", "type", "registry", "username", json_text(pair),
                                      "password", json_text(colon + 1)));
    }
    return true;
}

static bool apply_options(const struct invocation *call, json_t *request, json_t *recipe,
                          struct error *err)
{
    const struct {
        const char *option, *field;
        json_t *body;
        bool is_number;
    } settings[] = {
        {"cpus", "cpuCount", request, true},      {"memory", "memoryMB", request, true},
        {"disk", "minFreeDiskMb", request, true}, {"pool", "pool", recipe, true},
        {"start", "startCmd", recipe, false},     {"ready", "readyCmd", recipe, false},
        {"backend", "backend", request, false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        const char *value = invocation_option(call, settings[i].option);
        int64_t number = 0;
        if (settings[i].is_number &&
            !invocation_int(call, settings[i].option, 0, INT32_MAX, &number, err))
            return false;
        if (value)
            json_object_set_new(settings[i].body, settings[i].field,
                                settings[i].is_number ? json_integer(number) : json_text(value));
    }
    json_object_set_new(recipe, "force", json_boolean(invocation_option(call, "no-cache")));
    const char *logins = invocation_option(call, "authfile");
    return !logins || add_logins(logins, json_object_get(recipe, "stages"), err);
}

static bool upload(const struct invocation *call, const char *id, json_t *stages, struct error *err)
{
    const char *archive = invocation_option(call, "archive");
    if (archive) {
        char hash[DIGEST_TEXT_SIZE];
        return context_upload_image(id, archive, hash, err) &&
               json_object_set_new(json_array_get(stages, 0), "fromArchive", json_string(hash)) ==
                   0;
    }
    auto_free char *dockerfile = dockerfile_path(call);
    auto_free char *own = xasprintf("%s.dockerignore", dockerfile);
    auto_free char *shared = xasprintf("%s/.dockerignore", folder_of(call));
    const char *path = file_exists(own) ? own : shared;
    size_t size = 0;
    auto_free char *text =
        file_exists(path) ? file_read(path, DOCKERFILE_MAX, &size, err) : xstrdup("");
    if (!text)
        return false;
    if (strlen(text) != size)
        return error_set(err, ERROR_INVALID, "%s is not UTF-8 text", path);
    auto_cleanup(ignore_clear) struct ignore_list ignored;
    ignore_parse(&ignored, text);
    return context_upload(id, folder_of(call), &ignored, stages, err);
}

static json_t *wait_for_news(const json_t *build, size_t offset, struct error *err)
{
    auto_free char *base =
        client_path("/templates/%s/builds/%s/status", json_get_text(build, "templateID"),
                    json_get_text(build, "buildID"));
    auto_free char *path = xasprintf("%s?logsOffset=%zu&limit=1000&waitMs=10000", base, offset);
    int64_t give_up_at = clock_monotonic_ms() + OUTAGE_MAX_MS * time_scale();
    json_t *status = NULL;
    while (!client_send(&(struct client_request){"GET", path, .interrupt = &interrupted}, &status,
                        err) &&
           err->code == ERROR_UNAVAILABLE && !interrupted && clock_monotonic_ms() < give_up_at)
        usleep(RETRY_US);
    return status;
}

static bool follow(const json_t *build, struct error *err)
{
    for (size_t offset = 0; !interrupted;) {
        auto_json json_t *status = wait_for_news(build, offset, err);
        if (!status)
            return false;
        json_t *entries = json_object_get(status, "logEntries"), *entry;
        size_t i;
        json_array_foreach (entries, i, entry)
            if (!text_equal(json_get_text(entry, "level"), "error"))
                print_line(json_get_text(entry, "message"));
        offset += json_array_size(entries);
        if (json_array_size(entries) > 0)
            continue;
        if (text_equal(json_get_text(status, "status"), "ready"))
            return true;
        if (text_equal(json_get_text(status, "status"), "error"))
            return error_set(err, ERROR_INVALID, "%s",
                             json_get_text(json_object_get(status, "reason"), "message"));
    }
    return false;
}

static bool run(const struct invocation *call, const json_t *build, const char *path,
                json_t *recipe, struct error *err)
{
    if (!upload(call, json_get_text(build, "templateID"), json_object_get(recipe, "stages"), err))
        return false;
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    return first_use_post(path, recipe, NULL, err) && follow(build, err);
}

bool build_command(struct invocation *call, struct error *err)
{
    auto_json json_t *recipe = read_recipe(call, err);
    auto_json json_t *request = json_pack("{so}", "name", json_text(call->operands[0]));
    auto_json json_t *build = NULL;
    if (!recipe || !apply_options(call, request, recipe, err) ||
        !client_call("POST", "/v3/templates", request, &build, err))
        return false;

    auto_free char *path =
        client_path("/v2/templates/%s/builds/%s", json_get_text(build, "templateID"),
                    json_get_text(build, "buildID"));
    if (!run(call, build, path, recipe, err)) {
        client_call("DELETE", path, NULL, NULL, NULL);
        return interrupted && error_set(err, ERROR_CANCELLED, "the build was cancelled");
    }
    output_field(call, build, "templateID");
    return true;
}
