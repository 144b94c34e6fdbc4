#include "vswitch/datapath/datapath.h"

#include <arpa/inet.h>
#include <bpf/libbpf.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"

struct datapath datapath;

static const _Alignas(8) unsigned char object_file[] = {
#include "vswitch/bpf/switch.bpf.inc"
};

static int print_from_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    auto_free char *text = NULL;
    if (level == LIBBPF_WARN && vasprintf(&text, format, arguments) >= 0 &&
        !strstr(text, "Exclusivity flag on")) /* its remark on a hook that exists already */
        log_warn("%s", text_trim(text));
    return 0;
}

static bool is_pin_folder(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == BPF_FS_MAGIC;
}

/* A file system of our own, since a host need not have one and clusters must not share it. */
static char *mount_pins(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch/pins");
    if (!folder_make(folder, 0700, err))
        return NULL;
    if (!is_pin_folder(folder) &&
        mount("bpf", folder, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0) {
        error_format_errno(err, "mount a BPF file system on %s", folder);
        return NULL;
    }
    return xasprintf("%s/v%d", folder, LAYOUT_VERSION);
}

bool datapath_unpin(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch/pins");
    if (is_pin_folder(folder) && umount2(folder, MNT_DETACH) < 0)
        return error_from_errno(err, "unmount %s", folder);
    return tree_remove(folder, err);
}

static void *share_map(struct bpf_object *object, const char *name, size_t size)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                bpf_object__find_map_fd_by_name(object, name), 0);
}

bool datapath_load(struct error *err)
{
    static struct bpf_object *object;
    libbpf_set_print(print_from_libbpf);
    auto_free char *pins = mount_pins(err);
    if (!pins)
        return false;
    const struct bpf_object_open_opts options = {
        .sz = sizeof(options), .object_name = "cubicle", .pin_root_path = pins};
    object = bpf_object__open_mem(object_file, sizeof(object_file), &options);
    if (!object || bpf_object__load(object) < 0)
        return error_from_errno(err, "load the eBPF programs (they need root and Linux 6.1)");

    datapath = (struct datapath){
        .state = share_map(object, "state", sizeof(struct switch_state)),
        .ports = share_map(object, "ports", SLOT_COUNT * sizeof(struct port_state)),
        .links = bpf_object__find_map_fd_by_name(object, "links"),
        .rules = bpf_object__find_map_fd_by_name(object, "rules"),
        .named = bpf_object__find_map_fd_by_name(object, "named"),
        .flows = bpf_object__find_map_fd_by_name(object, "flows"),
        .relays = bpf_object__find_map_fd_by_name(object, "relays"),
        .events = bpf_object__find_map_fd_by_name(object, "events"),
        .from_guest = bpf_program__fd(bpf_object__find_program_by_name(object, "from_guest")),
        .to_guest = bpf_program__fd(bpf_object__find_program_by_name(object, "to_guest")),
    };
    if (datapath.state == MAP_FAILED || datapath.ports == MAP_FAILED)
        return error_from_errno(err, "map the switch's state");
    return true;
}

static bool attach(unsigned ifindex, enum bpf_tc_attach_point point, int program, struct error *err)
{
    struct bpf_tc_hook hook = {.sz = sizeof(hook), .ifindex = (int)ifindex, .attach_point = point};
    struct bpf_tc_opts filter = {.sz = sizeof(filter),
                                 .prog_fd = program,
                                 .flags = BPF_TC_F_REPLACE,
                                 .handle = 1,
                                 .priority = 1};
    if ((bpf_tc_hook_create(&hook) < 0 && errno != EEXIST) || bpf_tc_attach(&hook, &filter) < 0)
        return error_from_errno(err, "attach eBPF to link %u (it needs sch_ingress and cls_bpf)",
                                ifindex);
    return true;
}

bool datapath_attach_guest(unsigned ifindex, struct error *err)
{
    return attach(ifindex, BPF_TC_INGRESS, datapath.from_guest, err);
}

bool datapath_attach_gateway(unsigned ifindex, struct error *err)
{
    return attach(ifindex, BPF_TC_EGRESS, datapath.to_guest, err);
}

uint32_t datapath_next_id(void)
{
    datapath.state->last_id = datapath.state->last_id % (UINT32_MAX >> POLICY_ID_SHIFT) + 1;
    return datapath.state->last_id;
}

uint32_t datapath_address(uint32_t slot)
{
    return ntohl(datapath.state->base) | slot;
}
