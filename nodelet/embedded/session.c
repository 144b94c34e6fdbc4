#include "nodelet/embedded/session.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/rootless.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "common/template/path.h"
#include "nodelet/embedded/caller.h"
#include "nodelet/embedded/content.h"
#include "nodelet/embedded/home.h"
#include "nodelet/embedded/import.h"
#include "nodelet/embedded/publish.h"
#include "nodelet/embedded/uplink.h"
#include "nodelet/machine/cgroup.h"
#include "nodelet/machine/launch.h"
#include "nodelet/rootless/backend.h"

static bool is_container(const struct session *session)
{
    return session->backend.shares_kernel;
}

static const char *source_asked(const struct options *options)
{
    return options->image ?: options->template_name;
}

/* A box keeps what it was made from, and the form in which its files are stored. */
static bool check_box(const struct session *session, struct error *err)
{
    const struct options *options = session->options;
    const Cube__StoredBox *record = session->box.record;
    const char *backend = session->backend.name ?: options->backend;
    if (backend && !text_equal(backend, record->backend))
        return error_set(err, ERROR_INVALID, "the box %s is a %s, and cannot run as a %s",
                         options->box, record->backend, backend);
    if (options->pull ||
        (source_asked(options) && !text_equal(source_asked(options), record->source)))
        return error_set(err, ERROR_INVALID,
                         "the box %s stays on the %.300s that it was made from; remove it, or "
                         "use another name",
                         options->box, record->source);
    if (options->disk_mb && record->disk_mb && options->disk_mb != record->disk_mb)
        return error_set(err, ERROR_INVALID, "--disk: the box %s keeps its disk of %u MiB",
                         options->box, record->disk_mb);
    return true;
}

static bool find_box(struct session *session, struct error *err)
{
    if (!session->options->box)
        return true;
    if (box_open(&session->box, session->options->box, err))
        return check_box(session, err);
    return err->code == ERROR_NOT_FOUND;
}

static bool choose_backend(struct session *session, struct error *err)
{
    const char *wanted =
        session->box.record ? session->box.record->backend : session->options->backend;
    const char *container = rootless() ? "a rootless container" : "a container";
    struct error obstacle;
    if (wanted && text_equal(wanted, backend_rootless.name)) {
        caller_note("running in %s", container);
        session->backend = backend_rootless;
    } else if (backend_microvm.probe(&obstacle)) {
        caller_note("running in a microVM");
        session->backend = backend_microvm;
    } else if (wanted) {
        return error_set(err, ERROR_UNSUPPORTED, "no microVM can run here: %s", obstacle.message);
    } else {
        bool lacks_kvm = strstr(obstacle.message, "no KVM");
        caller_note("running in %s, since %s", container,
                    lacks_kvm ? "you have no KVM here" : obstacle.message);
        session->backend = backend_rootless;
    }
    return true;
}

/* A microVM's size is its limit. A container needs a control group, and has one only if asked. */
static bool arrange_limits(struct session *session, struct error *err)
{
    const struct options *options = session->options;
    if (!is_container(session))
        return !options->processes ||
               error_set(err, ERROR_UNSUPPORTED,
                         "--processes cannot be enforced in a microVM, where memory is what bounds "
                         "them; leave it out, or add --backend container");
    if (options->disk_mb && options->box)
        return error_set(err, ERROR_UNSUPPORTED,
                         "--disk cannot be enforced on a container's box, which is a folder; leave "
                         "it out, or put CUBE_HOME on a file system of that size");
    const char *flag = options->memory_mb   ? "--memory"
                       : options->cpus      ? "--cpus"
                       : options->processes ? "--processes"
                                            : NULL;
    if (!flag)
        return true;
    session->backend.process_limit = (uint32_t)options->processes;
    struct error cause;
    session->limited = cgroup_setup_delegated(&cause);
    return session->limited ||
           error_set(
               err, ERROR_UNSUPPORTED,
               "%s cannot be enforced: %s. With cgroup v2, run under `systemd-run --user "
               "--scope`; with v1, root must give you a group in each of the freezer, memory, "
               "cpu, cpuacct and pids controllers",
               flag, cause.message);
}

static bool make_box(struct session *session, struct error *err)
{
    const struct options *options = session->options;
    Cube__StoredBox record = CUBE__STORED_BOX__INIT;
    record.backend = (char *)session->backend.name;
    record.source = (char *)(source_asked(options) ?: CONTENT_DEFAULT_TEMPLATE);
    record.key = session->template->key;
    record.manifest = session->template->manifest;
    if (!is_container(session))
        record.disk_mb = (uint32_t)options->disk_mb ?: record.manifest->resources->disk_mb;
    return box_create(&session->box, options->box, &record, err) && check_box(session, err);
}

static bool prepare_content(struct session *session, struct error *err)
{
    const Cube__StoredBox *record = session->box.record;
    if (record && is_container(session))
        return true;
    if (record) {
        auto_free char *disk = box_disk(&session->box);
        return disk || (session->template = template_open(record->key, err)) ||
               error_prefix(err, "the box %s was never saved; remove it", session->options->box);
    }
    session->template = content_find(session->options, err);
    if (session->template && !is_container(session))
        session->template = content_own_layers(session->template, err);
    return session->template &&
           (!is_container(session) || content_unpack(session->template, err)) &&
           (!session->options->box || make_box(session, err));
}

static const Cube__TemplateManifest *manifest_of(const struct session *session)
{
    return session->box.record ? session->box.record->manifest : session->template->manifest;
}

static struct machine *start_container(const struct session *session, struct error *err)
{
    const struct options *options = session->options;
    const Cube__StoredBox *record = session->box.record;
    auto_free char *root = content_root(record ? record->key : session->template->key);
    const struct rootless_source source = {
        {.layers = (const char *[]){root}, .layer_count = 1, .backend = &session->backend},
        session->box.folder,
    };
    const struct machine_resources resources = {
        (uint32_t)options->cpus, (uint32_t)options->memory_mb, (uint32_t)options->disk_mb};
    return machine_create(&source.source, &resources, err);
}

static struct machine *start_microvm(const struct session *session, struct error *err)
{
    const struct options *options = session->options;
    const Cube__StoredBox *record = session->box.record;
    auto_free char *disk = record ? box_disk(&session->box) : NULL;
    struct machine_source source = {.checkpoint = disk, .backend = &session->backend};
    if (!disk) {
        source.layers = (const char *const *)session->template->layers;
        source.layer_count = session->template->layer_count;
    }
    const Cube__TemplateResources *usual = manifest_of(session)->resources;
    const struct machine_resources resources = {
        .cpus = (uint32_t)options->cpus ?: usual->cpus,
        .memory_mb = (uint32_t)options->memory_mb ?: usual->memory_mb,
        .disk_mb = record ? record->disk_mb : (uint32_t)options->disk_mb ?: usual->disk_mb,
    };
    return machine_create(&source, &resources, err);
}

/* Root is the caller on a mount, so a template's commands run as root and not as its own user. */
static bool claim(const struct session *session, struct error *err)
{
    const struct options *options = session->options;
    const Cube__TemplateManifest *manifest = manifest_of(session);
    const char *key = session->box.record ? session->box.record->key : session->template->key;
    Cube__StoredLaunch usual = CUBE__STORED_LAUNCH__INIT;
    usual.environment = manifest->environment;
    usual.n_environment = manifest->n_environment;
    usual.user = options->user ?: (text_after(key, IMPORT_PREFIX) ? manifest->user : "");
    usual.directory = options->workdir ?: manifest->workdir;
    auto_message Cube__StoredLaunch *launch =
        launch_with_environment(&usual, options->environment, options->environment_count);
    Cube__NodeSandboxSpec identity = CUBE__NODE_SANDBOX_SPEC__INIT;
    identity.sandbox_id = CONTENT_HOSTNAME;
    return launch_claim(session->machine, launch, &identity, err);
}

/* A mount that holds our home would show a container the sockets that command other sandboxes, and
 * being read-only does not close those. So an empty folder goes over it. */
static bool hide_home(const struct session *session, const Cube__NodeMount *mount,
                      struct error *err)
{
    auto_free char *home = realpath(paths_home(), NULL);
    if (!home)
        return error_from_errno(err, "find %s", paths_home());
    if (!is_container(session) || !path_within(home, mount->host_path))
        return true;
    auto_free char *empty = xasprintf("%s/empty", session->machine->folder);
    auto_free char *place = xasprintf("%s/%s", mount->guest_path, home + strlen(mount->host_path));
    Cube__NodeMount cover = CUBE__NODE_MOUNT__INIT;
    cover.host_path = empty;
    cover.guest_path = place;
    cover.read_only = true;
    return folder_make(empty, 0755, err) && session->backend.mount(session->machine, &cover, err);
}

bool session_begin(struct session *session, const struct options *options, struct error *err)
{
    *session = (struct session){.options = options, .box = BOX_CLOSED};
    caller_is_vital(true);
    bool prepared = find_box(session, err) && choose_backend(session, err) &&
                    arrange_limits(session, err) && publish_listen(options, err) &&
                    prepare_content(session, err);
    caller_is_vital(false);
    if (!prepared)
        return false;
    uplink_offer(options);
    session->machine = (is_container(session) ? start_container : start_microvm)(session, err);
    if (!session->machine || !claim(session, err))
        return false;
    for (size_t i = 0; i < options->mount_count; i++)
        if (!session->backend.mount(session->machine, options->mounts[i], err) ||
            !hide_home(session, options->mounts[i], err))
            return error_prefix(err, "--mount %.300s", options->mounts[i]->host_path);
    publish_serve(session->machine->channel);
    return true;
}

bool session_end(struct session *session, bool save, struct error *err)
{
    bool saved =
        !save || !session->box.record || is_container(session) ||
        box_save_disk(&session->box, session->machine, err) ||
        error_prefix(err, "the box %s stays as it was before this run", session->options->box);
    machine_destroy(take_pointer(&session->machine));
    box_close(&session->box);
    template_close(take_pointer(&session->template));
    /* With it go the empty groups of runs that were killed. */
    if (session->limited && home_seize())
        cgroup_teardown(NULL);
    return saved;
}
