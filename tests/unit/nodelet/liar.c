/* The nodelet against a VMM that its guest has taken over, and against guests that take their time.
 */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/loop/stream.h"
#include "nodelet/checkpoint/checkpoint.h"
#include "nodelet/config/settings.h"
#include "nodelet/container/parking.h"
#include "nodelet/machine/changes.h"
#include "nodelet/microvm/chain.h"
#include "nodelet/microvm/hold.h"
#include "nodelet/microvm/lesson.h"
#include "nodelet/sandbox/deaths.h"
#include "nodelet/sandbox/lifecycle.h"

enum {
    TIMEOUT_MS = 60000
};

static char folder[] = "/tmp/cube-liar-XXXXXX";
static struct machine machine = {.folder = folder, .backend = &backend_microvm};
static struct error err;

static void make_folder(void)
{
    cr_assert(mkdtemp(folder));
    setenv("CUBE_HOME", folder, 1);
}

static void remove_folder(void)
{
    tree_remove(folder, NULL);
}

TestSuite(liar, .init = make_folder, .fini = remove_folder);

static enum {
    HONEST,
    KEEPS_WRITING,
    FAILS,
    NAMES_TWICE,
    INVENTS
} conduct;
/* The memory layer that the stand-in VMM was last given. */
static int kept = -1;
static ino_t given;
/* The disk layer that it says it has sealed, if any, and what it was given to read that by. */
static uint64_t sealed;
static int lent = -1;
static bool refuses_to_reopen;

static void serve_as_vmm(int fd, void *unused)
{
    (void)unused;
    auto_close int connection = fd;
    auto_message Cube__VmmRequest *request =
        stream_read_message(fd, &cube__vmm_request__descriptor, MIB, TIMEOUT_MS, NULL);
    Cube__VmmReply reply = CUBE__VMM_REPLY__INIT;
    Cube__VmmSaved saved = CUBE__VMM_SAVED__INIT;
    Cube__VmmWorkingSet set = CUBE__VMM_WORKING_SET__INIT;
    static uint32_t runs[1 << 18];
    uint64_t ids[2];
    saved.sealed_disk_layers = &sealed;
    saved.n_sealed_disk_layers = sealed != 0;
    if (request->action_case == CUBE__VMM_REQUEST__ACTION_SAVE) {
        int files[2];
        struct stat status;
        cr_assert(stream_read_fds(fd, &(char){0}, 1, files, &(size_t){2}, TIMEOUT_MS, NULL));
        close(files[0]);
        kept = files[1];
        cr_assert(file_write_at(kept, "saved", 5, 0) && fstat(kept, &status) == 0);
        given = status.st_ino;
        if (conduct != KEEPS_WRITING)
            close_fd(&kept);
        ids[0] = request->save->memory_layer;
        ids[1] = conduct == NAMES_TWICE ? ids[0] : 1;
        saved.memory_layers = ids;
        saved.n_memory_layers = conduct >= NAMES_TWICE ? 2 : 1;
        saved.state = (ProtobufCBinaryData){1, (uint8_t *)""};
        reply.saved = &saved;
        reply.code = conduct == FAILS ? ERROR_NO_SPACE : ERROR_NONE;
    } else if (request->action_case == CUBE__VMM_REQUEST__ACTION_REOPEN) {
        close_fd(&lent);
        cr_assert(stream_read_fds(fd, &(char){0}, 1, &lent, &(size_t){1}, TIMEOUT_MS, NULL));
        reply.code = refuses_to_reopen ? ERROR_UNAVAILABLE : ERROR_NONE;
    } else if (request->action_case == CUBE__VMM_REQUEST__ACTION_DISK_LAYERS) {
        reply.saved = &saved;
    } else {
        set.read = runs;
        set.n_read = ARRAY_SIZE(runs);
        reply.working_set = &set;
    }
    stream_write_message(connection, &reply, TIMEOUT_MS, NULL);
}

static void listen_as(const char *name, void (*serve)(int fd, void *context))
{
    auto_free char *path = xasprintf("%s/%s", folder, name);
    stream_serve(stream_listen(path, NULL), serve, NULL);
}

/* The checkpoint's one layer of memory, or -1 if the VMM is not believed. */
static int checkpoint(struct chain *chain)
{
    static int count;
    auto_free char *target = xasprintf("%s/checkpoint-%d", folder, count++);
    cr_assert(folder_make(target, 0700, &err));
    if (!chain_checkpoint(chain, &machine, &(struct checkpoint_request){.folder = target},
                          &(uint64_t){0}, &err))
        return -1;
    auto_message Cube__MicrovmRecord *record = record_load(target, &err);
    return record_open(target, FILE_MEMORY, record->memory[0]->id, &err);
}

static void save_with_each_conduct(void *unused)
{
    (void)unused;
    listen_as("vmm.sock", serve_as_vmm);
    struct chain *chain = chain_new(&machine, record_new());
    struct stat status;
    auto_close int honest = checkpoint(chain);
    cr_assert(fstat(honest, &status) == 0 && status.st_ino == given, "it was copied needlessly");

    conduct = KEEPS_WRITING;
    auto_close int shared = checkpoint(chain);
    char text[6] = {0};
    cr_assert(file_write_at(kept, "later", 5, 0) && file_read_at(shared, text, 5, 0));
    cr_assert_str_eq(text, "saved");

    for (conduct = NAMES_TWICE; conduct <= INVENTS; conduct++)
        cr_assert(checkpoint(chain) < 0 && strstr(err.message, "no sense"), "%s", err.message);
    cr_assert_not(lesson_learn(&machine, folder, &err));
    cr_assert(strstr(err.message, "no sense"), "%s", err.message);
    chain_release(chain);
}

Test(liar, a_vmm_can_neither_change_a_saved_layer_nor_pad_its_lists)
{
    task_run(save_with_each_conduct, NULL);
}

static void save_many_times(void *unused)
{
    (void)unused;
    listen_as("vmm.sock", serve_as_vmm);
    Cube__MicrovmRecord *record = record_new();
    struct chain *chain = chain_new(&machine, record);
    auto_message Cube__MicrovmRecord *empty = record_new();
    conduct = FAILS;
    /* An older VMM is not asked what it does not know. */
    for (int i = 0; i < 10; i++)
        cr_assert(checkpoint(chain) < 0 && err.code == ERROR_NO_SPACE, "%s", err.message);
    cr_assert_eq(record_count_strays(empty, folder).unlisted, 10);
    record->lists_layers = true;
    for (int i = 0; i < 30; i++) {
        cr_assert(checkpoint(chain) < 0 && err.code == ERROR_NO_SPACE, "%s", err.message);
        cr_assert_leq(record_count_strays(empty, folder).unlisted, 8);
    }

    conduct = KEEPS_WRITING;
    int hoard[30], count = 0;
    for (int layer; count < 30 && (layer = checkpoint(chain)) >= 0; close(layer))
        hoard[count++] = kept;
    cr_assert(count == 8 && strstr(err.message, "keeps files"), "%d: %s", count, err.message);

    while (count > 0)
        close(hoard[--count]);
    conduct = HONEST;
    auto_close int layer = checkpoint(chain);
    cr_assert_geq(layer, 0, "%s", err.message);
    chain_release(chain);
}

Test(liar, a_vmm_gathers_files_neither_by_keeping_them_nor_by_failing_its_saves)
{
    task_run(save_many_times, NULL);
}

/* Its VMM has sealed a layer, and will not reopen it. */
static struct chain *chain_of_a_refuser(Cube__MicrovmRecord *record)
{
    listen_as("vmm.sock", serve_as_vmm);
    record->lists_layers = true;
    close(record_create(folder, FILE_DISK, sealed = 7, &err));
    refuses_to_reopen = true;
    return chain_new(&machine, record);
}

static void seal_a_layer(void *unused)
{
    (void)unused;
    Cube__MicrovmRecord *record = record_new();
    struct chain *chain = chain_of_a_refuser(record);
    cr_assert(checkpoint(chain) < 0 && !record->disk[0]->stored, "it would not be offered again");
    refuses_to_reopen = false;
    cr_assert_eq(close(checkpoint(chain)), 0, "%s", err.message);

    /* As if so many had been merged away. */
    char path[PATH_MAX];
    for (int i = 0; i < 160; i++)
        hold_set_aside(folder, record_path(path, folder, FILE_DISK, sealed));
    cr_assert(checkpoint(chain) < 0 && strstr(err.message, "keeps files"), "%s", err.message);
    close_fd(&lent);
    cr_assert_eq(close(checkpoint(chain)), 0, "%s", err.message);
    chain_release(chain);
}

Test(liar, a_vmm_cannot_keep_any_number_of_layers_open_for_reading)
{
    task_run(seal_a_layer, NULL);
}

static void fail_and_go_on(void *unused)
{
    (void)unused;
    Cube__MicrovmRecord *record = record_new();
    struct chain *chain = chain_of_a_refuser(record);
    cr_assert(checkpoint(chain) < 0 && record->n_memory == 1 && !record->memory[0]->stored);

    /* With so many, a save would begin with a merge. */
    while (record->n_disk < CHAIN_DEPTH_MAX)
        array_append(record->disk, record->n_disk, record_file_new(sealed));
    given = 0;
    cr_assert(checkpoint(chain) < 0 && given == 0, "it went on with a layer still being written");
    while (record->n_disk > 1)
        message_free(record->disk[--record->n_disk]);

    refuses_to_reopen = false;
    conduct = FAILS;
    for (int i = 0; i < 20 && !record->disk[0]->stored; i++)
        cr_assert_lt(checkpoint(chain), 0);
    cr_assert(record->disk[0]->stored && record->n_memory == 0);
    chain_release(chain);
}

Test(liar, a_failed_saves_disk_layer_is_reopened_before_a_merge_and_its_memory_is_not_built_on)
{
    task_run(fail_and_go_on, NULL);
}

static bool syncs_fail, writes_failed;
/* A file whose pages Linux failed to write, or 0. */
static ino_t failed_inode;

/* These two are in place of the C library's. */
int fdatasync(int fd)
{
    errno = EIO;
    return syncs_fail ? -1 : (int)syscall(SYS_fdatasync, fd);
}

int sync_file_range(int fd, off64_t offset, off64_t count, unsigned flags)
{
    struct stat status;
    bool failed = writes_failed || (fstat(fd, &status) == 0 && status.st_ino == failed_inode);
    errno = EIO;
    return failed ? -1 : (int)syscall(SYS_sync_file_range, fd, offset, count, flags);
}

/* Fails to store a layer once, with `fault` set, and tries again when its file holds `later`. */
static bool is_stored_after(bool *fault, const char later[4])
{
    auto_message Cube__MicrovmFile *layer = record_file_new(7);
    char path[PATH_MAX];
    record_path(path, folder, FILE_DISK, layer->id);
    cr_assert(file_replace_volatile(path, "data", 4, 0600, NULL));
    *fault = true;
    cr_assert_not(record_store_file(layer, FILE_DISK, folder, &err));
    *fault = false;
    cr_assert(file_replace_volatile(path, later, 4, 0600, NULL));
    cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[2]){{0}}, 0), 0);
    if (!record_store_file(layer, FILE_DISK, folder, &err)) {
        cr_assert(err.code == ERROR_CORRUPT && err.system_errno == EIO, "%s", err.message);
        return false;
    }
    struct stat status;
    cr_assert(stat(path, &status) == 0 && status.st_mtime > 0, "it was only synced");
    return true;
}

Test(liar, a_layer_whose_sync_failed_is_written_again_unless_pages_may_have_been_lost)
{
    cr_assert(is_stored_after(&syncs_fail, "data"), "%s", err.message);
    cr_assert_not(is_stored_after(&syncs_fail, "\0\0\0"));
    cr_assert_not(is_stored_after(&writes_failed, "data"));
}

Test(liar, a_layer_with_lost_pages_is_not_made_good_by_a_copy)
{
    auto_message Cube__MicrovmFile *layer = record_file_new(7);
    char path[PATH_MAX];
    auto_close int writer =
        open(record_path(path, folder, FILE_DISK, layer->id), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct stat status;
    cr_assert(file_write_at(writer, "data", 4, 0) && fstat(writer, &status) == 0);
    failed_inode = status.st_ino;
    cr_assert(!record_store_file(layer, FILE_DISK, folder, &err) && layer->lost);
}

static void lose_a_layer(void *unused)
{
    (void)unused;
    struct chain *chain = chain_of_a_refuser(record_new());
    refuses_to_reopen = false;
    char path[PATH_MAX];
    record_path(path, folder, FILE_DISK, sealed);
    cr_assert(file_replace_volatile(path, "data", 4, 0600, NULL));
    syncs_fail = true;
    cr_assert_lt(checkpoint(chain), 0);
    syncs_fail = false;
    chain_release(chain);
    cr_assert(file_replace_volatile(path, "\0\0\0", 4, 0600, NULL));

    Cube__MicrovmRecord *record = record_load(folder, &err);
    cr_assert(record, "%s", err.message);
    chain = chain_new(&machine, record);
    cr_assert(checkpoint(chain) < 0 && strstr(err.message, "lost part"), "%s", err.message);
    /* With so many, a save would begin with a merge. */
    while (record->n_disk < CHAIN_DEPTH_MAX)
        array_append(record->disk, record->n_disk, message_copy(record->disk[0]));
    given = 0;
    cr_assert(checkpoint(chain) < 0 && given == 0 && strstr(err.message, "lost part"));
    chain_release(chain);
}

Test(liar, a_lost_layer_is_passed_neither_by_the_next_nodelet_nor_by_a_merge)
{
    task_run(lose_a_layer, NULL);
}

static void refuse_calls(int fd, void *unused)
{
    (void)unused;
    auto_close int connection = fd;
    auto_message Cube__ChannelOpen *open =
        stream_read_message(fd, &cube__channel_open__descriptor, MIB, TIMEOUT_MS, NULL);
    channel_write_reply(connection, NULL, &(struct error){.code = ERROR_NOT_FOUND}, TIMEOUT_MS,
                        NULL);
}

static bool start_refusing(struct machine *started, const struct machine_source *source,
                           struct error *out)
{
    (void)source;
    stream_serve(stream_listen(started->channel, out), refuse_calls, NULL);
    return text_copy(started->envd_version, sizeof(started->envd_version), "1");
}

static bool save_nothing(struct machine *saved, const struct checkpoint_request *request,
                         uint64_t *size, struct error *out)
{
    (void)saved, (void)request;
    *size = 0;
    errno = EIO;
    if (syncs_fail)
        return error_from_errno(out, "sync");
    return conduct != FAILS || error_set(out, ERROR_NO_SPACE, "the disk is full, I swear");
}

static bool go_on(struct machine *stopped, struct error *out)
{
    (void)stopped, (void)out;
    return true;
}

/* Held. Its agent refuses every call. */
static struct sandbox *add_refuser(void)
{
    static const struct backend refusing = {.name = "refusing",
                                            .keeps_memory = true,
                                            .process_limit = 1,
                                            .start = start_refusing,
                                            .checkpoint = save_nothing,
                                            .proceed = go_on};
    struct sandbox *sandbox = sandbox_add("refuser");
    sandbox->spec = message_copy(&(Cube__NodeSandboxSpec)CUBE__NODE_SANDBOX_SPEC__INIT);
    sandbox->launch = message_copy(&(Cube__StoredLaunch)CUBE__STORED_LAUNCH__INIT);
    sandbox->machine = machine_create(&(struct machine_source){&refusing, .checkpoint = folder},
                                      &(struct machine_resources){0}, &err);
    cr_assert(sandbox->machine && folder_make(sandbox->folder, 0700, &err), "%s", err.message);
    return sandbox;
}

static void pause_a_refuser(void *unused)
{
    (void)unused;
    auto_release struct sandbox *sandbox = add_refuser();
    Cube__NodePauseRequest request = {.files_only = true};
    cr_assert_not(lifecycle_pause(sandbox, &request, &err));
    cr_assert_eq(err.code, ERROR_INVALID, "%s", err.message);
    request.overdue = true;
    cr_assert(lifecycle_pause(sandbox, &request, &err), "%s", err.message);
    cr_assert(sandbox->memory_kept && !sandbox->machine);
    machine_drain();
}

Test(liar, a_guest_that_will_not_write_its_files_out_is_paused_at_its_deadline_all_the_same)
{
    task_run(pause_a_refuser, NULL);
}

/* Fails a pause that is `since_s` after the first and `gap_s` after the last, and then one more
 * that is a thousand seconds later in the same run of them. */
static bool survives(struct sandbox *sandbox, bool overdue, int64_t since_s, int64_t gap_s)
{
    const Cube__NodePauseRequest request = {.overdue = overdue};
    sandbox->unsaved_since = clock_monotonic_ms() - since_s * 1000;
    sandbox->unsaved_until = clock_monotonic_ms() - gap_s * 1000;
    cr_assert_not(lifecycle_pause(sandbox, &request, &err) || sandbox->removed);
    if (sandbox->unsaved_since)
        sandbox->unsaved_since -= 1000L * 1000;
    cr_assert_not(lifecycle_pause(sandbox, &request, &err));
    return !sandbox->removed;
}

static void fail_every_pause(void *unused)
{
    (void)unused;
    conduct = FAILS;
    cr_assert(settings_load(&err), "%s", err.message);
    auto_release struct sandbox *sandbox = add_refuser();
    cr_assert(survives(sandbox, true, 2000, 0), "its hour was not up");
    cr_assert(survives(sandbox, false, 3000, 0), "it was not at its deadline");
    cr_assert(survives(sandbox, true, 9000, 5000), "its deadline had moved meanwhile");
    sandbox->resources.disk_mb = UINT32_MAX;
    cr_assert(survives(sandbox, true, 3000, 0), "the host lacked room");
    sandbox->resources.disk_mb = 0;
    syncs_fail = true;
    cr_assert(survives(sandbox, true, 3000, 0), "the host's disk had failed");
    syncs_fail = false;
    cr_assert(tree_remove(sandbox->folder, &err));
    cr_assert(survives(sandbox, true, 3000, 0), "the host could not write");
    cr_assert(folder_make(sandbox->folder, 0700, &err));

    cr_assert_not(survives(sandbox, true, 3000, 0));
    size_t count;
    Cube__NodeDeath **deaths = deaths_list(&count);
    cr_assert_eq(count, 1);
    cr_assert_str_eq(deaths[0]->reason, "it could not be paused within 3600 s of its deadline");
    machine_drain();
    checkpoint_drain();
}

Test(liar, a_vmm_that_fails_every_save_is_ended_an_hour_after_its_deadline_if_the_host_is_sound)
{
    task_run(fail_every_pause, NULL);
}

static void serve_drips(int fd, void *unused)
{
    (void)unused;
    auto_close int connection = fd;
    channel_write_reply(connection, NULL, NULL, TIMEOUT_MS, NULL);
    for (int i = 0; i < 10000 && channel_send(connection, "x", 1, TIMEOUT_MS, NULL); i++)
        task_sleep(1);
}

static void export_from_drips(void *unused)
{
    (void)unused;
    listen_as("channel.sock", serve_drips);
    machine.channel = xasprintf("%s/channel.sock", folder);
    auto_close int archive = memfd_create("archive", 0);
    cr_assert_not(machine_export_changes(&machine, archive, GIB, 50, &err));
    cr_assert_eq(err.code, ERROR_TIMEOUT, "%s", err.message);
}

Test(liar, an_archive_that_comes_a_byte_at_a_time_runs_out_of_time)
{
    task_run(export_from_drips, NULL);
}

static void serve_conflict(int fd, void *unused)
{
    (void)unused;
    auto_close int connection = fd;
    message_free(stream_read_message(fd, &cube__channel_open__descriptor, MIB, TIMEOUT_MS, NULL));
    channel_write_reply(connection, NULL, NULL, TIMEOUT_MS, NULL);
    channel_send_end(connection, &(struct error){.code = ERROR_CONFLICT}, TIMEOUT_MS, NULL);
}

static void export_from_conflict(void *unused)
{
    (void)unused;
    listen_as("channel.sock", serve_conflict);
    machine.channel = xasprintf("%s/channel.sock", folder);
    cr_assert_not(machine_export_changes(&machine, -1, GIB, TIMEOUT_MS, &err));
    cr_assert_eq(err.code, ERROR_INVALID, "%s", err.message);
}

Test(liar, an_archive_cannot_end_with_a_code_that_is_the_nodes_to_give)
{
    task_run(export_from_conflict, NULL);
}

static int stalled, crowd;
static struct task_signal all_stalled;

static bool stall(struct machine *starting, const struct machine_source *source, struct error *out)
{
    (void)starting, (void)source;
    if (++stalled == crowd)
        task_signal_notify(&all_stalled);
    else
        cr_assert(task_signal_wait(&all_stalled, TIMEOUT_MS), "only %d got a turn", stalled);
    return error_set(out, ERROR_TIMEOUT, "it never answered");
}

static void start_one(void *unused)
{
    (void)unused;
    static const struct backend silent = {.name = "silent", .process_limit = 1, .start = stall};
    cr_assert_null(machine_create(&(struct machine_source){&silent, .checkpoint = folder},
                                  &(struct machine_resources){0}, &err));
}

static void start_a_crowd(void *unused)
{
    (void)unused;
    struct task_group starts = {0};
    crowd = 6 * get_nprocs();
    for (int i = 0; i < crowd; i++)
        task_group_start(&starts, start_one, NULL);
    task_group_wait(&starts);
}

Test(liar, guests_that_never_answer_do_not_keep_others_from_starting)
{
    task_run(start_a_crowd, NULL);
    cr_assert_eq(stalled, crowd);
}

Test(liar, a_door_that_is_no_unix_socket_is_not_written_to)
{
    struct parking parking = {.door_number = memfd_create("door", 0)};
    cr_assert_not(parking_open(&parking, getpid(), &err));
    cr_assert(parking.door < 0 && strstr(err.message, "not a unix socket"), "%s", err.message);
}
